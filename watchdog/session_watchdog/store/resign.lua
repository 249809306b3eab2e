-- Frees the lead at once, so that a standby need not wait.

if redis.call('HGET', meta, 'leader') == token then redis.call('HDEL', meta, 'leader') end
return 'ok'

-- Loads or saves what `serve --notify` must remember, so that the next leader goes on from there.
--
-- ARGV[2]  'load'; 'check'; 'set aside'; or 'save', the state, its writer, the last `seq` in it
--
-- Returns {'not_leader'}, or {'ok', state, writer, the last `seq` before this term} for 'load',
-- {'ok', 1 if a former leader has left an alarm} for 'check', and {'ok'} for the others

if not leads() then return {'not_leader'} end
local key, action = prefix .. 'notify', ARGV[2]
if action == 'load' then
  local stored = redis.call('HMGET', key, 'state', 'writer')
  return {'ok', stored[1], stored[2], tonumber(redis.call('HGET', meta, 'ledFrom')) or 0}
elseif action == 'check' then
  return {'ok', redis.call('HDEL', key, 'alarm')}
elseif action == 'set aside' then
  redis.call('HSET', key, 'unreadable', redis.call('HGET', key, 'state') or '')
else
  redis.call('HSET', key, 'state', ARGV[3], 'writer', ARGV[4], 'term', token, 'seq', ARGV[5])
end
return {'ok'}

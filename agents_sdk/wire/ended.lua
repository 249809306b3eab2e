-- Notes runs that have ended, ahead of the beat that closes them. See docs/protocol.md.
-- KEYS[1] is `meta`. ARGV: the holder; the runs that ended; those that an abort ended.
local prefix = string.sub(KEYS[1], 1, -5)
local holder = prefix .. 'holder:' .. ARGV[1]
if ARGV[2] == '' and ARGV[3] == '' then return redis.call('HDEL', holder, 'ended', 'aborted') end
-- Its first beat may never come, and the daemon clears away only those that it has heard.
if redis.call('EXISTS', holder) == 0 then redis.call('ZADD', prefix .. 'heard', redis.call('TIME')[1], ARGV[1]) end
return redis.call('HSET', holder, 'ended', ARGV[2], 'aborted', ARGV[3])

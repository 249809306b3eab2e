-- Notes runs that have ended, ahead of the beat that closes them. See README.md.
-- KEYS[1] is `meta`. ARGV: the holder; the runs that ended; those that an abort ended;
-- 1 if its first beat has yet to be answered; and, if it was told to stop, when it ends:
-- `now`, or `soon`, which the next call may take back.
local prefix, id, stopping = string.sub(KEYS[1], 1, -5), ARGV[1], ARGV[5] or ''
local holder = prefix .. 'holder:' .. id
if ARGV[2] .. ARGV[3] .. stopping == '' then return redis.call('HDEL', holder, 'ended', 'aborted', 'stopping') end
local is_known = redis.call('EXISTS', holder) == 1
if not is_known and ARGV[4] ~= '1' then return 0 end
-- The first beat may never come, and the daemon clears away only those that it has heard.
if not is_known or stopping == 'now' then redis.call('ZADD', prefix .. 'heard', redis.call('TIME')[1], id) end
if stopping == 'now' then
  redis.call('HSET', holder, 'leaseMs', 0)
  redis.call('ZREM', prefix .. 'silence', id)
end
return redis.call('HSET', holder, 'ended', ARGV[2], 'aborted', ARGV[3], 'stopping', stopping)

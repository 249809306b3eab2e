-- Notes runs that have ended, ahead of the beat that closes them. See README.md.
-- KEYS[1] is `meta`. ARGV: the holder; the runs that ended; those that an abort ended;
-- 1 if its first beat has yet to be answered.
local prefix = string.sub(KEYS[1], 1, -5)
local holder = prefix .. 'holder:' .. ARGV[1]
if ARGV[2] == '' and ARGV[3] == '' then return redis.call('HDEL', holder, 'ended', 'aborted') end
if redis.call('EXISTS', holder) == 0 then
  if ARGV[4] ~= '1' then return 0 end
  -- That beat may never come, and the daemon clears away only those that it has heard.
  redis.call('ZADD', prefix .. 'heard', redis.call('TIME')[1], ARGV[1])
end
return redis.call('HSET', holder, 'ended', ARGV[2], 'aborted', ARGV[3])

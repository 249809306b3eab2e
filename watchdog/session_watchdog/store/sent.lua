-- Records that the broker has acknowledged every event up to a sequence number, but the refused.
--
-- ARGV[2]  that number
-- ARGV[3]  the numbers of events up to it that the broker has refused, with spaces between them
-- ARGV[4]  the same for those that were refused, and no longer wait
-- ARGV[5]  how many of the latter the log had dropped
--
-- Returns {'not_leader'} or {'ok'}

if not leads() then return {'not_leader'} end
if tonumber(ARGV[2]) > (tonumber(redis.call('HGET', meta, 'sent')) or 0) then
  redis.call('HSET', meta, 'sent', ARGV[2])
end
for seq in string.gmatch(ARGV[3], '%d+') do redis.call('ZADD', prefix .. 'refused', seq, seq) end
for seq in string.gmatch(ARGV[4], '%d+') do redis.call('ZREM', prefix .. 'refused', seq) end
if ARGV[5] ~= '0' then redis.call('HINCRBY', meta, 'eventsDropped', ARGV[5]) end
return {'ok'}

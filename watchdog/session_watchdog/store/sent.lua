-- Records that the broker has acknowledged every event up to a sequence number.
--
-- ARGV[2]  that number
--
-- Returns {'deposed'} or {'ok'}

if not leads() then return {'deposed'} end
if tonumber(ARGV[2]) > (tonumber(redis.call('HGET', meta, 'sent')) or 0) then
  redis.call('HSET', meta, 'sent', ARGV[2])
end
return {'ok'}

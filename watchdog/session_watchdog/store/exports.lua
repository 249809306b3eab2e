-- Reads the oldest of the snapshots that wait to be exported. It writes nothing.
--
-- ARGV[1]  the most to return
-- ARGV[2]  the bytes of bases after which to stop
--
-- Returns {packed {subject, base, ...}, how many wait}

local found, room = {}, tonumber(ARGV[2])
for i, subject in ipairs(redis.call('ZRANGE', prefix .. 'export-order', 0, ARGV[1] - 1)) do
  if room <= 0 then break end
  local base = redis.call('HGET', prefix .. 'exports', subject) or ''
  found[2 * i - 1], found[2 * i], room = subject, base, room - #base
end
return {packed(found), redis.call('ZCARD', prefix .. 'export-order')}

-- Reads one page of incidents, the latest first. It writes nothing.
--
-- ARGV[2]  where to start in the `incidents` index, as for ZREVRANGEBYSCORE
-- ARGV[3]  the most incidents to return
-- ARGV[4], ...  if given, these ids are read in place of the index
--
-- Returns {1 if there may be more, {{id, score, {field, value, ...}}, ...}}

local most = tonumber(ARGV[3])
local found = ARGV[4] and {}
  or redis.call('ZREVRANGEBYSCORE', prefix .. 'incidents', ARGV[2], '-inf', 'WITHSCORES', 'LIMIT', 0, most)
for i = 4, #ARGV do found[2 * i - 7], found[2 * i - 6] = ARGV[i], '' end
local incidents, bytes = {}, 0
for i = 1, #found, 2 do
  if bytes > PAGE_BYTES_MAX then return {1, incidents} end
  local fields = read('HGETALL', prefix .. 'incident:' .. found[i]) or {}
  incidents[#incidents + 1] = {found[i], found[i + 1], fields}
  for _, value in ipairs(fields) do bytes = bytes + #value end
end
return {#incidents == most and 1 or 0, incidents}

-- Reads the open incidents in one stretch of the index, the latest first. It writes nothing.
--
-- ARGV[2]  where to start, as for ZREVRANGEBYSCORE
-- ARGV[3]  the most incidents to look at
--
-- Returns {the score to go on below, or nil after the last, {{id, score, {field, value, ...}}, ...}}

local most, open, bytes = tonumber(ARGV[3]), {}, 0
local found = redis.call('ZREVRANGEBYSCORE', prefix .. 'incidents', ARGV[2], '-inf', 'WITHSCORES', 'LIMIT', 0, most)
for i = 1, #found, 2 do
  local incident = prefix .. 'incident:' .. found[i]
  if read('HEXISTS', incident, 'outcome') == 0 then
    local fields = redis.call('HGETALL', incident)
    open[#open + 1] = {found[i], found[i + 1], fields}
    for _, value in ipairs(fields) do bytes = bytes + #value end
    if bytes > PAGE_BYTES_MAX then return {found[i + 1], open} end
  end
end
return {#found == 2 * most and found[#found], open}

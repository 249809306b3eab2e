-- Reads or forgets histograms.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  'read' or 'forget'
-- ARGV[2]  and on: their names
--
-- Returns, for 'read', {field, value, ...} of each

local prefix, found = string.sub(KEYS[1], 1, -5), {}
for i = 2, #ARGV do
  local key = prefix .. 'histogram:' .. ARGV[i]
  if ARGV[1] == 'forget' then
    redis.call('ZREM', prefix .. 'histograms', ARGV[i])
    redis.call('UNLINK', key)
  else
    local fields = redis.pcall('HGETALL', key)
    found[i - 1] = fields.err and {} or fields
  end
end
return found

-- Reads the event log for the relay. It writes nothing.
--
-- ARGV[1]  the first `seq` to read
-- ARGV[2]  the most events to return
--
-- Returns packed {entry's id, event, ...}

local found = {}
for i, entry in ipairs(redis.call('XRANGE', prefix .. 'events', ARGV[1] .. '-0', '+', 'COUNT', ARGV[2]) or {}) do
  local fields = entry[2]
  found[2 * i - 1], found[2 * i] = entry[1], ''
  for j = 1, #fields, 2 do
    if fields[j] == 'event' then found[2 * i] = fields[j + 1] end
  end
end
return packed(found)

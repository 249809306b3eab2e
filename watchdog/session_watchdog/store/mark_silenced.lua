-- Brings open incidents in line with the silences. One that no silence covers any longer gets a
-- `silence_ended` event, since it may never have been notified.
--
-- ARGV[2]  JSON list of {id, silence: {id, note}} or {id, head}, where `head` is that event's
--
-- Returns {'not_leader'} or {'ok'}

if not leads() then return {'not_leader'} end

local function mark(change)
  local incident = prefix .. 'incident:' .. change.id
  local base, outcome, former = unpack(redis.call('HMGET', incident, 'base', 'outcome', 'silence'))
  if not base or outcome then return end
  if change.silence then
    mark_silenced(incident, change.silence)
  elseif former and not silence_of_incident(incident) then
    redis.call('HDEL', incident, 'silence')
    append_event(change.id .. '.' .. former .. '.silence_ended', change.head, base)
    redis.call('HSET', incident, 'event:silence_ended', change.head)
  end
end

-- One broken incident must not hold up the rest.
for _, change in ipairs(cjson.decode(ARGV[2])) do pcall(mark, change) end
return {'ok'}

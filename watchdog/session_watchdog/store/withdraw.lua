-- Takes back an operator's commands that their holders have not acknowledged.
--
-- ARGV[2]  JSON list of {holder, id, body, number}; `number` is the holder's last beat before it
--
-- Returns for each: 1 if the holder cannot have seen it, else 0. Redis may have handed it to the
-- holder's waiting listener, or put it in the reply to a beat, and neither can be called back.

local results = {}
for i, request in ipairs(cjson.decode(ARGV[2])) do
  redis.call('HDEL', prefix .. 'inbox:' .. request.holder, request.id)
  local unrung = redis.call('LREM', prefix .. 'bell:' .. request.holder, -1, request.body) == 1
  local number = read('HGET', prefix .. 'holder:' .. request.holder, 'number')
  results[i] = unrung and number == request.number and 1 or 0
end
return results

-- Sends an operator's commands straight to their holders, so they need no daemon. None is left for
-- a silent holder, which would obey it whenever it came back.
--
-- ARGV[2]  JSON list of {holder, run, id, body}
--
-- Returns {last report's id, last event's id, {for each: {'sent', last beat} | {'ended'} | {'silent'}}}

local function last_id(stream)
  local last = redis.call('XREVRANGE', prefix .. stream, '+', '-', 'COUNT', 1)[1]
  return last and last[1] or '0-0'
end

local results = {}
for i, request in ipairs(cjson.decode(ARGV[2])) do
  if read('HEXISTS', prefix .. 'runs:' .. request.holder, request.run) ~= 1 then
    results[i] = {'ended'}
  elseif has_gone_silent(request.holder) then
    results[i] = {'silent'}
  else
    send_command(request.holder, request.id, request.body)
    results[i] = {'sent', redis.call('HGET', prefix .. 'holder:' .. request.holder, 'number') or ''}
  end
end
return {last_id('reports'), last_id('events'), results}

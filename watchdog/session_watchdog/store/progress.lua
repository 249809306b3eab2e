-- Reads how far an operator's commands have come. It writes nothing.
--
-- ARGV[2]  JSON list of {holder, run, id, subject}
--
-- Returns for each, as 1 or 0: {unacknowledged, run is live, holder is silent, holder has acted}
-- The holder has acted if there is an incident or a snapshot with the command's subject.

local results = {}
for i, request in ipairs(cjson.decode(ARGV[2])) do
  local has_trace = read('EXISTS', prefix .. 'incident:' .. request.subject) == 1
    or read('HEXISTS', prefix .. 'snapshots', request.subject) == 1
  results[i] = {
    read('HEXISTS', prefix .. 'inbox:' .. request.holder, request.id) or 0,
    read('HEXISTS', prefix .. 'runs:' .. request.holder, request.run) or 0,
    has_gone_silent(request.holder) and 1 or 0,
    has_trace and 1 or 0,
  }
end
return results

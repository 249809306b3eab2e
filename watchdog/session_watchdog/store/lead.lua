-- Takes the lead of the namespace if it is free, and starts a new epoch if Redis may have forgotten.
--
-- ARGV[2]  JSON: {former, stalled: {leader, clock}?, known: {epoch, clock}?, epoch, head, base}
--          `former` is this daemon's last token, `stalled` a leader that it saw stand still,
--          `known` what it last read here, and `head` and `base` are a `history_lost` event.
--
-- Returns {'leading' | 'standby', epoch, watch clock, leader}, or {'unsupported', version}

local claim = cjson.decode(ARGV[2])
local version, leader, epoch, server = unpack(redis.call('HMGET', meta, 'v', 'leader', 'epoch', 'server'))
if version and tonumber(version) ~= VERSION then return {'unsupported', version} end
local clock = watch_clock()

local forgot
if epoch then
  forgot = server ~= server_id() or (claim.known and claim.known.epoch == epoch and claim.known.clock > clock)
else
  forgot = claim.known ~= nil
end
local stalled = claim.stalled and claim.stalled.leader == leader and claim.stalled.clock == clock
if leader and leader ~= token and leader ~= claim.former and not stalled and not forgot then
  return {'standby', epoch, clock, leader}
end

if forgot or not epoch then epoch = claim.epoch end
redis.call('HSET', meta, 'v', VERSION, 'leader', token, 'epoch', epoch, 'server', server_id())

-- Events that outlived their counter, say through eviction, must not make the log refuse new ones.
local last = redis.call('XREVRANGE', prefix .. 'events', '+', '-', 'COUNT', 1)[1]
if last and redis.call('HEXISTS', meta, 'seq') == 0 then
  redis.call('HSET', meta, 'seq', string.match(last[1], '%d+'))
end
if forgot then append_event(epoch .. '.history_lost', claim.head, claim.base) end
return {'leading', epoch, clock, token}

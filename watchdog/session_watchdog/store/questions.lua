-- Reads agents' requests for a person, or answers one. `agents_sdk/wire/ask.lua` files them.
--
-- ARGV[2...]  'page', 'pending' | 'settled', cursor or '', the most to return
--             'read', id
--             'answer', id, 'approved' | 'denied', by, reason
--
-- Returns {1 if there may be more, cursor, {row, ...}}; row or nil; {1 if the answer was taken, row or nil}
--   row  {id, {field, value, ...}, milliseconds left or nil, 1 if its run is open}

local REPORTS_MAX = 100000

local pending, due, settled = prefix .. 'requests-pending', prefix .. 'requests-due', prefix .. 'requests-settled'

local function left_ms(id)
  local deadline = tonumber(read('ZSCORE', due, id))
  return deadline and deadline < math.huge and math.max(deadline - watch_clock(), 0) or false
end

local function row_of(id)
  local fields = read('HGETALL', prefix .. 'request:' .. id) or {}
  if #fields == 0 then return false end
  local holder, run = unpack(redis.call('HMGET', prefix .. 'request:' .. id, 'holder', 'run'))
  local is_live = holder and run and read('HEXISTS', prefix .. 'runs:' .. holder, run) == 1 and not has_gone_silent(holder)
  return {id, fields, left_ms(id), is_live and 1 or 0}
end

local function page(which, cursor, most)
  local entries = which == 'pending'
    and redis.call('ZRANGEBYSCORE', pending, cursor == '' and '-inf' or '(' .. cursor, '+inf', 'WITHSCORES', 'LIMIT', 0, most)
    or redis.call('ZREVRANGEBYSCORE', settled, cursor == '' and '+inf' or '(' .. cursor, '-inf', 'WITHSCORES', 'LIMIT', 0, most)
  local rows, bytes = {}, 0
  for i = 1, #entries, 2 do
    if bytes > PAGE_BYTES_MAX then return {1, cursor, rows} end
    local row = row_of(entries[i])
    if row then
      rows[#rows + 1] = row
      for _, text in ipairs(row[2]) do bytes = bytes + #text end
    end
    cursor = entries[i + 1]
  end
  return {#entries / 2 == tonumber(most) and 1 or 0, cursor, rows}
end

-- By way of a report, so that the event follows its `input_needed` even if no daemon runs now.
local function announce(key, news)
  if redis.call('XLEN', prefix .. 'reports') >= REPORTS_MAX then return redis.call('HINCRBY', meta, 'reportsDropped', 1) end
  local holder, about, report = unpack(redis.call('HMGET', key, 'holder', 'about', 'report'))
  report = string.sub(cjson.encode(news), 1, -2) .. ',' .. string.sub(report, 2)
  redis.call('XADD', prefix .. 'reports', '*', 'holder', holder, 'v', VERSION, 'about', about, 'report', report)
  if redis.call('LLEN', prefix .. 'wake') == 0 then redis.call('RPUSH', prefix .. 'wake', 1) end
end

local function answer(id, outcome, by, reason)
  local key = prefix .. 'request:' .. id
  local stored = read('HMGET', key, 'v', 'outcome') or {}
  if tonumber(stored[1]) ~= VERSION or stored[2] then return {0, row_of(id)} end
  local is_in_time, now = left_ms(id) ~= 0, redis.call('TIME')
  -- A late answer settles it too, so that a watch clock which is set back cannot open it again.
  local last = tonumber(redis.call('ZREVRANGEBYSCORE', settled, '+inf', '-inf', 'WITHSCORES', 'LIMIT', 0, 1)[2])
  redis.call('ZADD', settled, (last or 0) + 1, id)
  redis.call('ZREM', pending, id)
  redis.call('ZREM', due, id)
  if is_in_time then
    redis.call('HSET', key, 'outcome', outcome, 'by', by, 'reason', reason, 'answeredAt', now[1] * 1000 + math.floor(now[2] / 1000))
  else
    redis.call('HSET', key, 'outcome', 'expired')
  end
  announce(key, is_in_time and {outcome = outcome, by = by} or {outcome = 'expired'})
  return {is_in_time and 1 or 0, row_of(id)}
end

return ({page = page, read = row_of, answer = answer})[ARGV[2]](unpack(ARGV, 3))

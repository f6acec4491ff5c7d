-- Runs a batch. ARGV[1] holds one item for each key, and each later argument one set of rules.
-- The reply is the time, one report for each key, and the text of the last error. See mod.rs.

local RULES = '<BBBBdddddd'
local ITEM, ITEM_BYTES = '<BBHI4ddd', 32
local REPORT = '<BI4ddd'
local FAILED = 2

local time = call('TIME')
local micros = time[2] % 1000
local millis = time[1] * 1000 + (time[2] - micros) / 1000

---@type Rules[]
local rulebook = {}
for index = 2, #ARGV do
  local is_log, is_shadow, for_time, for_total, at, since, capacity, span, per_milli, per_nano =
    unpack(RULES, ARGV[index])
  local is_live = at < 0
  rulebook[index - 1] = {
    is_log = is_log == 1,
    is_shadow = is_shadow == 1,
    is_live = is_live,
    now = is_live and millis or at,
    nanos = is_live and micros * 1000 or 0,
    -- A negative time counts back from the present, since the client's clock is not ours.
    since = since < 0 and millis + since + 1 or since,
    -- A caller's time may pass more slowly than the server's.
    grace = is_live and 1000 or 60000,
    capacity = capacity,
    span = span,
    per_milli = per_milli,
    per_nano = per_nano,
    time_bytes = for_time,
    total_bytes = for_total,
  }
end

local items, keys = ARGV[1], KEYS
local reports = { pack('<dd', millis, micros * 1000) }

-- The last key of the call that is running.
local call_end = 0

---Runs the item for one key.
---@param index integer
---@param is_trial boolean whether to leave out the charge
---@return boolean passes
local function run_item(index, is_trial)
  local action, joined, chosen, mark, cost, need, charged_at = unpack(ITEM, items, (index - 1) * ITEM_BYTES + 1)
  local key, rules = keys[index], rulebook[chosen]
  if action <= CHARGE then
    if index > call_end then call_end, is_trial = index + joined, joined > 0 end
    local decide = rules.is_log and decide_log or decide_tally
    local fits, held_by, used, at, frees_at =
      decide(key, rules, is_trial and min(action, ADOPT) or action, cost, need, mark)
    reports[index + 1] = pack(REPORT, fits and 1 or 0, held_by, used, at, frees_at)
    return fits or rules.is_shadow
  end
  call_end = index
  local amount
  if action == RESET then
    amount = call('DEL', key)
  else
    local refund = rules.is_log and refund_log or refund_tally
    amount = refund(key, rules, cost, need, charged_at < 0 and rules.since or charged_at, mark)
  end
  reports[index + 1] = pack(REPORT, 1, 0, amount, 0, 0)
  return true
end

---Runs the call that starts at a key. Several limits are all tried before any is charged.
---@param first integer
local function run_call(first)
  local passes = run_item(first, false)
  if call_end == first then return end
  for index = first + 1, call_end do passes = run_item(index, true) and passes end
  if not passes then return end
  for index = first, call_end do run_item(index, false) end
end

-- A call that fails, for lack of memory say, must not hide what became of the others.
local trouble = ''
while call_end < #keys do
  local first = call_end + 1
  local ok, cause = pcall(run_call, first)
  if not ok then
    trouble = type(cause) == 'table' and cause.err or tostring(cause)
    call_end = max(call_end, first)
    for index = first, call_end do reports[index + 1] = pack(REPORT, FAILED, 0, 0, 0, 0) end
  end
end
reports[#keys + 2] = trouble
return table.concat(reports)

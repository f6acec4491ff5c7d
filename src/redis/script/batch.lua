-- Runs a batch. ARGV[1] holds a flag and the items, each for a run of keys, and each later argument
-- one set of rules. The reply is the time, a report for each key, and the text of the last error.
-- mod.rs writes the one and reads the other.

-- A calendar's rules go on with four boundaries.
local RULES, RULES_BYTES = '<Bdddddddddd', 81
-- The action, the limits in its call, the calls in its run, whether one MGET may read their keys,
-- its rules, how often each call is repeated, and the action's arguments.
local ITEM, ITEM_BYTES = '<BBHBHHI4ddd', 37
-- A status is the number of calls that passed, or one of these.
local FAILED, MET_ANOTHER_WINDOW = -1, -2
local NOTHING = {}

local time = call('TIME')
local micros = time[2] % 1000
local millis = time[1] * 1000 + (time[2] - micros) / 1000

---@type Rules[]
local rule_sets = {}
for index = 2, #ARGV do
  local is_shadow, shape, at, since, capacity, span, per_milli, per_nano, least_pace, most_pace, lockout =
    unpack(RULES, ARGV[index])
  local is_live = at < 0
  rule_sets[index - 1] = {
    is_shadow = is_shadow == 1,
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
    least_pace = least_pace,
    most_pace = most_pace,
    lockout = lockout,
    shape = shape,
    slack = math.ceil(span / 32),
  }
  if #ARGV[index] > RULES_BYTES then
    local rules, bounds = rule_sets[index - 1], { unpack('<dddd', ARGV[index], RULES_BYTES + 1) }
    if rules.now < bounds[1] or rules.now >= bounds[4] then
      return redis.error_reply("ERR the server's clock is over a whole calendar window from the client's")
    end
    local window = rules.now < bounds[2] and 1 or rules.now < bounds[3] and 2 or 3
    rules.starts_at, rules.span = bounds[window], bounds[window + 1]
    rules.most_pace = max(most_pace, rules.span)
  end
end

local items, keys = ARGV[1], KEYS
local key_count = #keys / (1 + companions)

-- The time, then five numbers for each key: the status, the lineage, the usage and two times.
-- A key that is locked out has, for its lineage, the negative of the time that is left.
local numbers = { millis, micros * 1000 }

-- The running call has the keys `first` to `last`. Its items lie in ARGV[1] from the offset
-- `current` up to `position`, and cover the keys up to `served`.
local first, last, current, position, served = 1, 0, 2, 2, 0

---Runs an item on some of its keys.
---@param at integer the item's position
---@param from integer
---@param to integer
---@param most Action the most that may be done to a key
---@param is_joined boolean whether the keys belong to one call
---@return boolean passes for the last key
local function run_item(at, from, to, most, is_joined)
  local action, _, _, prefetches, chosen, repeats, mark, cost, need, charged_at = unpack(ITEM, items, at)
  local rules, numbers = rule_sets[chosen] or NOTHING, numbers
  local is_log, passed = rules.shape ~= 0, 1
  local decide = is_log and decide_log or decide_tally
  if action == CHARGE and charged_at > 0 then
    rules = setmetatable({ now = rules.now - charged_at }, { __index = rules })
  end
  local is_request = action == CHARGE
  if action > most then action = most end
  -- If MGET fails, or has no value for a key, that key is read again by itself.
  local values = prefetches == 1 and redis.pcall('MGET', spread(keys, from, to)) or NOTHING
  for index = from, to do
    if not is_joined then first, last = index, index end
    local key, held_by, used, newest_at, frees_at = keys[index], 0, 0, 0, 0
    if has_side_keys and action <= REFUND then key = own_key(key, keys[key_count + index], rules, action) end
    if action <= CHARGE and rules.lockout > 0 and (need > 0 or action ~= CHARGE) then
      local lock_key = keys[2 * key_count + index]
      local left = (tonumber(call('GET', lock_key)) or 0) - rules.now
      passed, held_by, used, newest_at, frees_at =
        decide(key, nil, rules, left > 0 and min(action, CONVERT) or action, cost, need, mark, 1)
      local could_fit = need * (rules.per_milli == 0 and 1 or rules.span) <= rules.capacity
      if left <= 0 and is_request and passed == 0 and could_fit then
        left = rules.lockout
        call('SET', lock_key, text(rules.now + left), 'PX', text(left + rules.grace))
      end
      if left > 0 then passed, held_by = need == 0 and 1 or 0, -left end
    elseif action <= CHARGE then
      passed, held_by, used, newest_at, frees_at =
        decide(key, values[index - from + 1], rules, action, cost, need, mark, repeats)
    elseif action == REFUND then
      local refund = is_log and refund_log or refund_tally
      used = refund(key, rules, cost, charged_at, mark)
    elseif action == RESET then
      used = call('DEL', key, keys[key_count + index], keys[2 * key_count + index])
    else
      used, newest_at = announce(key, millis, need)
    end
    local slot = index * 5 - 2
    numbers[slot] = passed
    numbers[slot + 1] = held_by
    numbers[slot + 2] = used
    numbers[slot + 3] = newest_at
    numbers[slot + 4] = frees_at
  end
  return passed > 0 or rules.is_shadow
end

---Runs the calls after `last`. Several limits are all tried before any is charged.
local function run_calls()
  if last < served then run_item(current, last + 1, served, ANNOUNCE, false) end
  while served < key_count do
    local _, joined, repeats = unpack(ITEM, items, position)
    current, position = position, position + joined * ITEM_BYTES
    first, served = served + 1, served + joined * repeats
    if joined == 1 then
      run_item(current, first, served, ANNOUNCE, false)
    else
      last = served
      local passes = true
      for index = first, last do
        passes = run_item(current + (index - first) * ITEM_BYTES, index, index, CONVERT, true) and passes
      end
      for index = first, passes and last or 0 do
        run_item(current + (index - first) * ITEM_BYTES, index, index, CHARGE, true)
      end
    end
  end
end

-- A call that fails, for lack of memory say, must not hide what became of the others.
local last_error = ''
for _ = 1, key_count do
  local ok, cause = pcall(run_calls)
  if ok then break end
  cause = type(cause) == 'table' and cause.err or tostring(cause)
  local status = cause == ANOTHER_WINDOW and MET_ANOTHER_WINDOW or FAILED
  if status == FAILED then last_error = cause end
  for slot = first * 5 - 2, last * 5 + 2 do numbers[slot] = status end
end
return pack('<' .. string.rep('d', #numbers), spread(numbers)) .. last_error

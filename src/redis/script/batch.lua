-- Runs a batch. ARGV[1] holds the calls, ARGV[2] the introductions (see pairing.lua), and each later
-- argument one set of rules or one list of meters. The reply is the time, whether MGET met a long
-- value, a report for each part of each call, and the text of the last error. script/command.rs
-- writes the one, and script/reply.rs reads the other.

-- Flags, the meter, and nine numbers. A calendar's rules go on with four boundaries.
local RULES, RULES_BYTES = '<Bddddddddd', 73
-- A run of calls that differ only in their keys: the items of each, how many there are, whether one
-- MGET may read their keys, and how often each is repeated.
local RUN = '<BHBH'
-- What a call does with one key: the action, the list of meters, and the number of parts.
local ITEM = '<BHB'
-- What it does with one meter: its place, the rules, flags, the lineage, the cost, the units that
-- must be free or the time of a refund's charge, a charge's age, and the reserved units to close.
local PART = '<BHBI4dddI4'
-- A status is the number of calls that passed, or one of these.
local FAILED, STATUS_OF = -1, { [WANTS_INTRODUCTION] = -2, [HAS_OLD_STATE] = -3 }
local LONG_VALUE_BYTES = 4096

local time = call('TIME')
local micros = time[2] % 1000
local millis = time[1] * 1000 + (time[2] - micros) / 1000
numbers[1], numbers[2] = millis, micros * 1000

---@type table<integer, Rules> by their place among the arguments
local rule_sets = setmetatable({}, {
  __index = function(known, place)
    local flags, id, at, since, capacity, span, per_milli, per_nano, slowest, lockout = unpack(RULES, ARGV[place])
    local is_live = at < 0
    local rules = {
      id = id,
      is_log = id % STRATEGIES == LOG_STRATEGY,
      is_shadow = flags % 2 == 1,
      is_update = flags % 4 >= 2,
      has_plans = flags >= 4,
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
      slowest = slowest,
      lockout = lockout,
    }
    if #ARGV[place] > RULES_BYTES then
      local bounds = { unpack('<dddd', ARGV[place], RULES_BYTES + 1) }
      if rules.now < bounds[1] or rules.now >= bounds[4] then
        error("the server's clock is over a whole calendar window from the client's", 0)
      end
      local chosen = rules.now < bounds[2] and 1 or rules.now < bounds[3] and 2 or 3
      rules.starts_at, rules.span = bounds[chosen], bounds[chosen + 1]
    end
    known[place] = rules
    return rules
  end,
})

---The meters of a resource. `packed` is the signature, their number, and the place of each one's rules.
---@class Layout
---@field signature integer
---@field count integer
---@field packed string
---@field rules table<integer, Rules>
---@field meters Rules[]?
---@field unused string? the ids and sections of a new key

---@class Part
---@field slot integer
---@field rules Rules
---@field cost integer
---@field need integer
---@field mark integer
---@field may_lock boolean
---@field opens boolean whether its charge is a reservation
---@field closes integer

---@class Item: { [integer]: Part } in order of their slots
---@field action Action
---@field layout Layout
---@field signature integer that of its layout
---@field is_plain boolean whether it is a request that the quick path may take
---@field first_bytes integer enough for a front, unless it has many notes
---@field clock Rules whose time the key's lifetime counts from

---@param position integer
---@return Item item, integer after
local function read_item(position)
  local action, place, count
  action, place, count, position = unpack(ITEM, ARGV[1], position)
  local signature, meters = unpack('<I4B', ARGV[place])
  local layout = { signature = signature, count = meters, packed = ARGV[place], rules = rule_sets }
  local item = { action = action, layout = layout, signature = signature, first_bytes = 96 + 432 * meters, is_plain = action == CHARGE }
  for index = 1, count do
    local slot, chosen, flags, mark, cost, need, age, closes
    slot, chosen, flags, mark, cost, need, age, closes, position = unpack(PART, ARGV[1], position)
    local rules = rule_sets[chosen]
    item.clock, item.is_plain = rules, item.is_plain and need > 0 and rules.lockout == 0
    if age > 0 then rules = setmetatable({ now = rules.now - age }, { __index = rules }) end
    item[index] = {
      slot = slot,
      rules = rules,
      cost = cost,
      need = need,
      mark = mark,
      may_lock = flags % 2 == 1,
      opens = flags >= 2,
      closes = closes,
    }
  end
  return item, position
end

-- The run that is going on, with the calls that are left of it and the values that MGET has read.
local run, left, repeats, values, run_start, position = nil, 0, 1, nil, 0, 1
-- The running call's first key and first report, and the next call's.
local index, report, next_index, next_report = 1, 4, 1, 4
local NOTHING = {}
local run_generally

---Reads all of a short value, or the start of a long one.
---@param item Item
---@param at integer the key's position
---@return string
local function read_value(item, at)
  local value = values[at - run_start]
  if value then
    if #value > LONG_VALUE_BYTES and #value > item.first_bytes then numbers[3] = 1 end
    return value
  end
  value = call('GETRANGE', KEYS[at], '0', text(item.first_bytes - 1))
  return #value == item.first_bytes and string.byte(value) == SHORT and call('GET', KEYS[at]) or value
end

---Runs the calls that are left.
local function run_calls()
  local item, item_count, reports = run and run[1], run and #run, run and run.reports
  while true do
    if left == 0 then
      if position > #ARGV[1] then return end
      local prefetches
      item_count, left, prefetches, repeats, position = unpack(RUN, ARGV[1], position)
      run, reports = {}, 0
      for order = 1, item_count do
        run[order], position = read_item(position)
        reports = reports + 5 * #run[order]
      end
      item, run.reports, run_start = run[1], reports, next_index - 1
      -- If MGET fails, or has no value for a key, that key is read again by itself.
      values = prefetches == 1 and redis.pcall('MGET', spread(KEYS, next_index, run_start + left * item_count)) or NOTHING
    end
    index, report = next_index, next_report
    left, next_index, next_report = left - 1, index + item_count, report + reports
    local value = values[index - run_start]
    if not value or #value > LONG_VALUE_BYTES then value = read_value(item, index) end
    if not (item_count == 1 and item.is_plain and admit_quickly(item, index, value, repeats, report)) then
      local read = { value }
      for order = 2, item_count do read[order] = read_value(run[order], index + order - 1) end
      run_generally = run_generally or set_up_general_path()
      run_generally(run, index, read, repeats, report)
    end
  end
end

-- A call that fails, for lack of memory say, must not hide what became of the others.
local last_error = ''
for _ = 0, #KEYS do
  local ok, cause = pcall(run_calls)
  if ok then break end
  cause = type(cause) == 'table' and cause.err or tostring(cause)
  local status = STATUS_OF[cause] or FAILED
  if status == FAILED then last_error = cause end
  -- A run could not be read. Its calls and the later ones get no report, and so count as failed.
  if not run.reports then break end
  for place = report, next_report - 1 do numbers[place] = status end
  if status == FAILED and run[1].action == RESET and pcall(call, 'DEL', KEYS[index]) then
    numbers[report], numbers[report + 1], numbers[report + 2] = 1, 0, 1
  end
end
return pack('<I4' .. string.rep('d', #numbers), #numbers, spread(numbers)) .. last_error

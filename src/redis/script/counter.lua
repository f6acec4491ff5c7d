-- The fixed window and the token bucket. See strategies/counter.rs for the rules.

-- The time of the newest charge, the usage then, the policy's span and per_milli, the lineage.
local TALLY = '<I6I7I7I7I4'
local TALLY_BYTES = 31
local MAX_EXACT = 2 ^ 53 - 1

---How much of `used` at `at` still counts at the start of millisecond `now`.
---@param used integer
---@param at integer
---@param now integer
---@param span integer
---@param per_milli integer
---@return integer
local function still_counts(used, at, now, span, per_milli)
  if per_milli == 0 then
    return at >= now - now % span and used or 0
  end
  -- The product may be too large to be exact, but it is then larger than any debt, so the result is
  -- still right.
  local left = now > at and used - (now - at) * per_milli or used
  return left > 0 and left or 0
end

---ceil(a * b / c) by long multiplication, since the product may not fit.
---@param a integer
---@param b integer
---@param c integer
---@return integer
local function rescale(a, b, c)
  local b_rest = math.fmod(b, c)
  local b_whole, whole, rest = (b - b_rest) / c, 0, 0
  for power = 52, 0, -1 do
    whole = whole * 2
    if rest >= c - rest then whole, rest = whole + 1, rest - (c - rest) else rest = rest * 2 end
    if a >= 2 ^ power then
      a, whole = a - 2 ^ power, whole + b_whole
      if rest >= c - b_rest then whole, rest = whole + 1, rest - (c - b_rest) else rest = rest + b_rest end
    end
  end
  return min(rest > 0 and whole + 1 or whole, MAX_EXACT)
end

---@param at integer
---@param used integer
---@param span integer
---@param per_milli integer
---@return integer
local function tally_ends_at(at, used, span, per_milli)
  return per_milli == 0 and at - at % span + span or at + math.ceil(used / per_milli)
end

---The pace of a stored tally. That of a calendar window is its end, so that of two such windows
---the one that ends later counts as the longer.
---@param rules Rules
---@param at integer
---@param span integer
---@param per_milli integer
---@return number
local function tally_pace(rules, at, span, per_milli)
  if not rules.starts_at then return span / max(per_milli, 1) end
  -- A late request finds a later window of its own calendar.
  if at >= rules.span then return rules.span end
  -- Of two windows that end together, the one that began earlier is the longer.
  return at < rules.starts_at and span + 1 or span
end

---@param key string
---@param rules Rules
---@param at integer
---@param used integer
---@param lineage integer
local function store_tally(key, rules, at, used, lineage)
  local span, per_milli = rules.span, rules.per_milli
  local ends_at = tally_ends_at(at, used, span, per_milli)
  call('SET', key, pack(TALLY, at, used, span, per_milli, lineage), 'PX', lifetime(rules, ends_at))
end

---Reads a tally, and carries it over if another policy wrote it.
---@param key string
---@param value string|false|nil the key's value, if it has been read
---@param rules Rules
---@param action Action
---@return integer at, integer used, integer lineage, Rules rules those that hold at `at`
local function open_tally(key, value, rules, action)
  value = value or call('GET', key)
  if not value then return 0, 0, 0, rules end
  if #value ~= TALLY_BYTES then error('a key holds a value that is not a tally', 0) end
  local at, used, span, per_milli, lineage = unpack(TALLY, value)
  if rules.starts_at and at >= rules.span and span > at then
    -- A late request is decided in the key's own calendar window.
    rules = setmetatable({ span = span }, { __index = rules })
  elseif rules.starts_at and max(at, rules.since) < rules.starts_at then
    require_side_key(rules, tally_pace(rules, at, span, per_milli))
    return 0, 0, 0, rules
  elseif span ~= rules.span or per_milli ~= rules.per_milli then
    require_side_key(rules, tally_pace(rules, at, span, per_milli))
    local changed_at = max(at, rules.since)
    at, used = changed_at, still_counts(used, at, changed_at, span, per_milli)
    if per_milli ~= 0 then
      -- A fast bucket is measured finer here, but a carried debt is rounded as in process.
      local step = rules.per_nano == 0 and 1 or 1e6
      used = min(rescale(used, rules.span / step, span) * step, MAX_EXACT)
    end
    if action ~= PEEK then store_tally(key, rules, at, used, lineage) end
  end
  return at, used, lineage, rules
end

---@param key string
---@param value string|false|nil the key's value, if it has been read
---@param rules Rules
---@param action Action
---@param cost integer
---@param need integer the units that must be free
---@param mark integer the lineage to give usage that has none
---@param repeats integer how many calls ask this; if more than one, each costs 1
---@return integer passed, integer lineage, integer used, integer at, integer unused
local function decide_tally(key, value, rules, action, cost, need, mark, repeats)
  local at, used, lineage, rules = open_tally(key, value, rules, action)
  local now, per_milli = rules.now, rules.per_milli
  local per_unit = per_milli == 0 and 1 or rules.span
  local this_milli = now >= at and rules.nanos * rules.per_nano or 0
  local owed = still_counts(used, at, now, rules.span, per_milli) - this_milli
  -- Once nothing counts in a window, no earlier reservation has anything to get back.
  if owed <= 0 then owed, lineage = 0, per_milli == 0 and 0 or lineage end

  local room = rules.capacity - owed
  local passed = (need == 0 or need * per_unit <= room) and 1 or 0
  if passed == 1 and action == CHARGE then
    if repeats > 1 then
      passed = min(repeats, (room - math.fmod(room, per_unit)) / per_unit)
      cost = passed
    end
    if lineage == 0 then lineage = mark end
    local owes = min(owed + cost * per_unit + this_milli, MAX_EXACT)
    store_tally(key, rules, now > at and now or at, owes, lineage)
  end
  return passed, lineage, used, at, 0
end

---@param key string
---@param rules Rules
---@param wanted integer in the tally's measure, as is the result
---@param charged_at integer
---@param mark integer the lineage that the request went into
---@return integer
local function refund_tally(key, rules, wanted, charged_at, mark)
  local at, used, lineage, rules = open_tally(key, nil, rules, REFUND)
  if lineage ~= mark then return 0 end
  local now, span, per_milli = max(rules.now, at), rules.span, rules.per_milli
  local this_milli = rules.now >= at and rules.nanos * rules.per_nano or 0
  local returned = min(wanted, still_counts(used, at, now, span, per_milli) - this_milli)
  -- A matching lineage proves that the charge belongs to this window. Without a lineage, the time
  -- of the charge has to.
  if per_milli == 0 and mark == 0 and charged_at < (rules.starts_at or now - now % span) then return 0 end
  if returned <= 0 then return 0 end
  store_tally(key, rules, at, used - returned, lineage)
  return returned
end

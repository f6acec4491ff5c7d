-- The fixed window and the token bucket. See strategies/counter.rs for the rules.

-- The section's length, the time of the newest charge, the usage then, the policy's span and
-- per_milli, and the lineage.
local TALLY, TALLY_BYTES = '<HI6I7I7I7I4', 33
local EMPTY_TALLY = pack(TALLY, TALLY_BYTES, 0, 0, 0, 0, 0)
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

---@type Decide
local function decide_tally(value, position, rules, action, cost, need, mark, repeats)
  local _, at, owing, stored_span, stored_per_milli, owner, after = unpack(TALLY, value, position)
  local now, span, per_milli, is_changed = rules.now, rules.span, rules.per_milli, false
  if stored_span == 0 then
    -- The meter has no usage yet.
  elseif rules.starts_at and at >= span and stored_span > at then
    -- A late request is decided in the key's own calendar window.
    span = stored_span
  elseif rules.starts_at and max(at, rules.since) < rules.starts_at then
    at, owing, owner = 0, 0, 0
  elseif stored_span ~= span or stored_per_milli ~= per_milli then
    -- A bucket that has plans refills only at a request, and then at the rate of that one's plan.
    local changed_at = per_milli ~= 0 and rules.has_plans and at or max(at, rules.since)
    at, owing = changed_at, still_counts(owing, at, changed_at, stored_span, stored_per_milli)
    if stored_per_milli ~= 0 then
      -- A fast bucket is measured finer here, but a carried debt is rounded as in process.
      local step = rules.per_nano == 0 and 1 or 1e6
      owing = min(rescale(owing, span / step, stored_span) * step, MAX_EXACT)
    end
    is_changed = action ~= PEEK
  end

  local per_unit = per_milli == 0 and 1 or span
  local this_milli = now >= at and rules.nanos * rules.per_nano or 0
  local owed = still_counts(owing, at, now, span, per_milli) - this_milli
  local passed, reported, reported_at, room = 1, owing, at, rules.capacity - max(owed, 0)
  room = (room - math.fmod(room, per_unit)) / per_unit
  if action == REFUND then
    -- A matching lineage proves that the charge belongs to this window. Without a lineage, the time
    -- of the charge has to.
    local latest_at = max(now, at)
    local is_over = per_milli == 0 and mark == 0 and need < (rules.starts_at or latest_at - latest_at % span)
    reported = owner == mark and not is_over and max(min(cost, owed), 0) or 0
    -- With plans all of the charge goes, or what has refilled at this rate would be owed under a slower one.
    if reported > 0 then owing, is_changed = max(owing - (rules.has_plans and cost or reported), 0), true end
  else
    -- Once nothing counts in a window, no earlier reservation has anything to get back.
    if owed <= 0 then owed, owner = 0, per_milli == 0 and 0 or owner end
    passed = (need == 0 or need <= room) and 1 or 0
    if passed == 1 and action == CHARGE and cost > 0 then
      if repeats > 1 then
        passed = min(repeats, room)
        cost = passed
      end
      if owner == 0 then owner = mark end
      at, owing, is_changed = now > at and now or at, min(owed + cost * per_unit + this_milli, MAX_EXACT), true
    end
  end
  local section = is_changed and pack(TALLY, TALLY_BYTES, at, owing, span, per_milli, owner) or nil
  local ends_at = per_milli == 0 and at - at % span + span or at + math.ceil(owing / rules.slowest)
  return section, after, ends_at, passed, owner, reported, reported_at, 0, room
end


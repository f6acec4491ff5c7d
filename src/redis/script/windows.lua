-- Limiters of one name with different windows, as in a rolling deploy.
--
-- One state cannot serve both: the shorter window would drop usage that still counts for the longer.
-- So the longer keeps the key, and the shorter moves to a side key for as long as that lasts. Each
-- then decides on its own state, or takes over the other's if more of that counts for it.

---The pace of a key's state, and when its usage ends. Nothing if it has none.
---@param key string
---@param rules Rules
---@return number? pace, integer? ends_at
local function describe(key, rules)
  local value = call('GETRANGE', key, '0', text(TALLY_BYTES - 1))
  if value == '' then return end
  if rules.shape ~= 0 then
    local found, newest_at = unpack(HEADER, value)
    return floor(found / 64), newest_at + floor(found / 64)
  end
  local at, used, span, per_milli = unpack(TALLY, value)
  return tally_pace(rules, at, span, per_milli), tally_ends_at(at, used, span, per_milli)
end

---How much of a key's state counts under these rules.
---@param key string
---@param rules Rules
---@return integer
local function usage(key, rules)
  if rules.shape ~= 0 then return (select(3, decide_log(key, nil, rules, PEEK, 0, 0, 0, 1))) end
  local at, used = open_tally(key, nil, rules, PEEK)
  return still_counts(used, at, rules.now, rules.span, rules.per_milli)
end

---The key to decide on.
---@param key string
---@param side_key string
---@param rules Rules
---@param action Action
---@return string
local function own_key(key, side_key, rules, action)
  local own, other = key, side_key
  if (describe(key, rules) or 0) > rules.most_pace then own, other = side_key, key end
  local _, ends_at = describe(other, rules)
  if not ends_at or usage(other, rules) <= usage(own, rules) then return own end
  if action == PEEK then return other end
  call('SET', own, call('GET', other), 'PX', lifetime(rules, ends_at + rules.slack))
  return own
end

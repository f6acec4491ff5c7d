-- What the front holds before its sections: the list of meters, the user's label, the guards and the
-- departed meters. Most decisions copy these bytes without reading them.
--
-- A *guard* is a meter's lockout, or units of it that are reserved and not yet settled. A *departed*
-- meter is one that the key had, and that the last process to write it does not name.

local GUARD, DEPARTED = '<I7I6I4', '<I7I6I6Hc0'
-- Past this many guards on one meter, reservations are merged.
local MAX_GUARDS = 32
local MAX_DEPARTED = 64

---@class Guard
---@field id integer
---@field ends_at integer
---@field units integer 0 for a lockout

---@class Departed
---@field id integer
---@field left_at integer
---@field ends_at integer
---@field section string

---@class Notes
---@field label string
---@field ids integer[] longest window first
---@field guards Guard[] the reservations of one meter are in order of time
---@field departed Departed[]

---@param front string
---@return Notes
local function read_notes(front)
  local guard_count, departed_count, id_count, label, position = unpack(NOTES, front, FRONT_BYTES + 1)
  local ids, guards, departed = {}, {}, {}
  for index = 1, id_count do ids[index], position = unpack(METER, front, position) end
  for index = 1, guard_count do
    local guard = {}
    guard.id, guard.ends_at, guard.units, position = unpack(GUARD, front, position)
    guards[index] = guard
  end
  for index = 1, departed_count do
    local gone = {}
    gone.id, gone.left_at, gone.ends_at, gone.section, position = unpack(DEPARTED, front, position)
    departed[index] = gone
  end
  return { label = label, ids = ids, guards = guards, departed = departed }
end

---Frees what a section holds outside the front.
---@param id integer
---@param section string
local function discard(id, section)
  if id % STRATEGIES == LOG_STRATEGY and has_pages(section) then drop_tree() end
end

---The start of a front, without what has ended by `now`.
---@param notes Notes
---@param signature integer
---@param expires_at integer
---@param now integer
---@return string
local function pack_notes(notes, signature, expires_at, now)
  local rest, guards, departed = {}, 0, 0
  for index, id in ipairs(notes.ids) do rest[index] = pack(METER, id) end
  for _, guard in ipairs(notes.guards) do
    if guard.ends_at > now then guards, rest[#rest + 1] = guards + 1, pack(GUARD, guard.id, guard.ends_at, guard.units) end
  end
  for index, gone in ipairs(notes.departed) do
    if gone.ends_at > now and #notes.departed - index < MAX_DEPARTED then
      departed, rest[#rest + 1] = departed + 1, pack(DEPARTED, gone.id, gone.left_at, gone.ends_at, #gone.section, gone.section)
    else
      discard(gone.id, gone.section)
    end
  end
  local packed = pack(NOTES, guards, departed, #notes.ids, #notes.label, notes.label) .. table.concat(rest)
  return pack(FRONT, SHORT, signature, expires_at, FRONT_BYTES + #packed + 1) .. packed
end

---When a charge that is made at `at` stops counting. A bucket's is given its window.
---@param rules Rules
---@param at integer
---@return integer
local function end_of_charge(rules, at)
  if rules.is_log then return at + rules.span end
  if rules.per_milli ~= 0 then return at + floor(rules.id / WINDOW_STEP) end
  return rules.starts_at and rules.span or at - at % rules.span + rules.span
end

---Decides a meter whose policy has a lockout, which starts only at a denial that settled usage alone
---would cause. It returns what the strategy does, after whether the guards have changed. While the
---meter is locked, the lineage is the negative of the time that is left.
---@param guards Guard[]
---@param part Part
---@param front string
---@param position integer
---@param action Action
---@return boolean, string?, integer, integer, integer, integer, integer, integer, integer
local function decide_guarded(guards, part, front, position, action)
  local rules, need, now = part.rules, part.need, part.rules.now
  local left, open, holds = 0, 0, {}
  for _, guard in ipairs(guards) do
    if guard.id == rules.id and guard.ends_at > now then
      if guard.units == 0 then left = max(left, guard.ends_at - now) else holds[#holds + 1] = guard end
      open = open + guard.units
    end
  end
  -- A refund, and a charge that is to be made whatever the limit, go ahead during a lockout.
  local is_request = action ~= REFUND and (need > 0 or part.cost == 0)
  local section, after, ends_at, passed, owner, reported, newest_at, frees_at, room =
    DECIDE[rules.is_log](front, position, rules, left > 0 and is_request and min(action, CONVERT) or action, part.cost, need, part.mark, 1)

  local is_changed = false
  if action == REFUND and part.closes > 0 and owner == part.mark then
    local hold_ends_at = end_of_charge(rules, need)
    for place, hold in ipairs(holds) do
      -- If the window has grown since the charge, no hold ends that late, and the newest stands in.
      if hold_ends_at > now and (hold.ends_at >= hold_ends_at or place == #holds) then
        hold.units, is_changed = hold.units - part.closes, true
        if hold.units <= 0 then hold.ends_at = 0 end
        break
      end
    end
  elseif is_request and left == 0 and action ~= PEEK then
    local could_fit = need * (rules.per_milli == 0 and 1 or rules.span) <= rules.capacity
    if passed == 0 and part.may_lock and could_fit and need - max(room, 0) > open then
      left, is_changed = rules.lockout, true
      guards[#guards + 1], ends_at = { id = rules.id, ends_at = now + left, units = 0 }, max(ends_at, now + left)
    elseif passed == 1 and action == CHARGE and part.opens and part.cost > 0 then
      local hold, last = { id = rules.id, ends_at = end_of_charge(rules, max(now, newest_at)), units = part.cost }, holds[#holds]
      if last and (last.ends_at == hold.ends_at or #holds >= MAX_GUARDS) then
        hold.units, last.ends_at = min(hold.units + last.units, MAX_UNITS), 0
      end
      guards[#guards + 1], is_changed = hold, true
    end
  end
  if left > 0 and is_request then passed, owner = need == 0 and 1 or 0, -left end
  return is_changed, section, after, ends_at, passed, owner, reported, newest_at, frees_at
end


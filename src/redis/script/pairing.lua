-- Giving a key the meters that the calling process names.
--
-- Meters that go and meters that come are paired from the longest window down, within each strategy,
-- and each that comes starts from its partner's usage. One that goes stays in the value as departed,
-- since other processes may still name it. If it comes back, it takes its partner's usage only if
-- more of that counts for it.

-- In place of the time at which a meter left: it is only set aside, by a process that has no meter of
-- its strategy.
local SET_ASIDE = 2 ^ 48 - 1

---The more used of a meter's own section and its partner's.
---@param rules Rules
---@param own string
---@param other string
---@return string
local function more_used(rules, own, other)
  local own_room = select(9, DECIDE[rules.is_log](own, 1, rules, PEEK, 0, 0, 0, 1))
  local newest_at, _, other_room = select(7, DECIDE[rules.is_log](other, 1, rules, PEEK, 0, 0, 0, 1))
  if other_room >= own_room then return own end
  if not rules.is_log or not (has_pages(own) or has_pages(other)) then return other end
  -- Copying a long log would hold up the server, so the difference is charged as one entry.
  local earlier = setmetatable({ now = newest_at }, { __index = rules })
  return decide_log(own, 1, earlier, CHARGE, own_room - other_room, 0, 0, 1) or own
end

---@param front string empty for a new key
---@param layout Layout
---@param index integer the key's position
---@return string front, boolean is_changed
local function rearrange(front, layout, index)
  local meters = meters_of(layout)
  local label, seeds
  if front == '' then
    label, seeds = read_introduction(index)
    if #seeds == 0 then return new_front(layout, label), false end
  end

  -- The meters that the key has now, each with its section.
  local notes, expires_at, present, strategies = { label = label, ids = {}, guards = {}, departed = {} }, 0, {}, {}
  if front ~= '' then
    local position
    expires_at, position = select(3, unpack(FRONT, front))
    notes = read_notes(front)
    for slot, id in ipairs(notes.ids) do
      local length = unpack('<H', front, position)
      present[slot], position = { id = id, section = sub(front, position, position + length - 1) }, position + length
      strategies[id % STRATEGIES] = true
    end
    if position ~= #front + 1 then error(UNREADABLE, 0) end
    for place = #notes.departed, 1, -1 do
      local gone = notes.departed[place]
      strategies[gone.id % STRATEGIES] = true
      if gone.left_at == SET_ASIDE then present[#present + 1] = table.remove(notes.departed, place) end
    end
    for _, rules in ipairs(meters) do
      if not (seeds or strategies[rules.id % STRATEGIES]) then seeds = select(2, read_introduction(index)) end
    end
  end
  local now, ends_at = meters[1].now, expires_at
  for _, seed in ipairs(seeds or {}) do
    if not strategies[seed.id % STRATEGIES] then
      if seed.section ~= '' then present[#present + 1] = seed end
      notes.guards[#notes.guards + 1] = { id = seed.id, ends_at = seed.locked_until, units = 0 }
      ends_at = max(ends_at, seed.locked_until, seed.ends_at)
    end
  end

  local slots, sections, going, named = {}, {}, {}, {}
  for slot, rules in ipairs(meters) do slots[rules.id], named[rules.id % STRATEGIES] = slot, true end
  for _, meter in ipairs(present) do
    if slots[meter.id] then sections[slots[meter.id]] = meter.section else going[#going + 1] = meter end
  end
  table.sort(going, function(one, other) return one.id > other.id end)

  notes.ids = {}
  for slot, rules in ipairs(meters) do
    local id, section, own, partner = rules.id, sections[slot], nil, nil
    for _, meter in ipairs(section and {} or going) do
      if not (partner or meter.is_paired) and meter.id % STRATEGIES == id % STRATEGIES then partner = meter end
    end
    for place, gone in ipairs(notes.departed) do
      if gone.id == id then own = table.remove(notes.departed, place) end
    end
    -- This process changed back by an update, which brings back no usage that has expired since.
    if own and partner and rules.is_update and rules.since >= own.left_at then own = discard(id, own.section) end
    if partner then
      partner.is_paired = true
      section = own and more_used(rules, own.section, partner.section) or partner.section
      if not own and id % STRATEGIES == LOG_STRATEGY and has_pages(section) then partner.section = summary_of(section) end
      local guards = notes.guards
      for place = 1, #guards do
        local guard = guards[place]
        if guard.id == partner.id then
          guards[#guards + 1] = { id = id, ends_at = guard.ends_at, units = guard.units }
          guard.ends_at = 0
        end
      end
    end
    section = section or own and own.section or empty_section(id)
    local converted, _, meter_ends_at = DECIDE[rules.is_log](section, 1, rules, CONVERT, 0, 0, 0, 1)
    notes.ids[slot], sections[slot], ends_at = id, converted or section, max(ends_at, meter_ends_at)
  end
  for _, meter in ipairs(going) do
    -- A seed has a `locked_until`. No process of this version names its meter, or it would be here.
    if not meter.locked_until then
      meter.left_at, meter.ends_at = named[meter.id % STRATEGIES] and now or SET_ASIDE, meter.ends_at or expires_at
      notes.departed[#notes.departed + 1] = meter
    end
  end
  return pack_notes(notes, layout.signature, ends_at, now) .. table.concat(sections), true
end


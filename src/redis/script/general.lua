-- The general path, which takes any call.

---Forgets one meter's usage and guards, and the departed meters of its strategy.
---@param notes Notes
---@param id integer
---@param section string
---@return integer had_state 1 or 0
local function reset(notes, id, section)
  local had_state = section ~= empty_section(id)
  discard(id, section)
  for _, guard in ipairs(notes.guards) do
    if guard.id == id then guard.ends_at = 0 end
  end
  for _, gone in ipairs(notes.departed) do
    if gone.id % STRATEGIES == id % STRATEGIES then gone.ends_at = 0 end
  end
  return had_state and 1 or 0
end

---Decides an item on one key and reports on it. It leaves the key open, and writes nothing.
---@param item Item
---@param index integer the key's position
---@param value string all of a short value, or the start of a long one
---@param action Action
---@param repeats integer
---@param report integer where its reports go in `numbers`
---@return boolean passes
---@return string? front what to store
---@return string? lifetime
local function decide(item, index, value, action, repeats, report)
  key, first_bytes, arena = KEYS[index], item.first_bytes, nil
  local layout, kind, signature, expires_at, start = item.layout, SHORT, nil, nil, nil
  if value ~= '' then kind, signature, expires_at, start = unpack(FRONT, value) end
  if kind ~= SHORT then
    if kind ~= LONG then error(UNREADABLE, 0) end
    value = open_pages(value)
    kind, signature, expires_at, start = unpack(FRONT, value)
  end
  local is_changed, renews = false, false
  if signature ~= layout.signature then
    if value == '' and action >= REFUND then
      for place = report, report + 5 * #item - 1 do numbers[place] = 0 end
      return true
    end
    value, is_changed = rearrange(value, layout, index)
    kind, signature, expires_at, start = unpack(FRONT, value)
    renews = true
  end

  -- The sections up to `copied` are `done .. last`. Those between the parts are only copied.
  local position, slot, copied, done, last = start, 1, start, '', ''
  local passes, ends_at, notes, has_new_notes = true, 0, nil, false
  for order = 1, #item do
    local part = item[order]
    for _ = slot, part.slot - 1 do position = position + unpack('<H', value, position) end
    local rules = part.rules
    local section, after, part_ends_at, passed, owner, reported, newest_at, frees_at
    if rules.lockout == 0 and action ~= RESET then
      section, after, part_ends_at, passed, owner, reported, newest_at, frees_at =
        DECIDE[rules.is_log](value, position, rules, action, part.cost, part.need, part.mark, repeats)
    elseif action ~= RESET then
      local is_guarded
      notes = notes or read_notes(value)
      is_guarded, section, after, part_ends_at, passed, owner, reported, newest_at, frees_at =
        decide_guarded(notes.guards, part, value, position, action)
      has_new_notes = has_new_notes or is_guarded
    else
      notes, has_new_notes, after = notes or read_notes(value), true, position + unpack('<H', value, position)
      reported = reset(notes, rules.id, sub(value, position, after - 1))
      section, part_ends_at, passed, owner, newest_at, frees_at = empty_section(rules.id), 0, 1, 0, 0, 0
    end
    if section then
      if copied < position then last = last .. sub(value, copied, position - 1) end
      done, last, copied, is_changed = done == '' and last or done .. last, section, after, true
    end
    if part_ends_at > ends_at then ends_at = part_ends_at end
    passes, position, slot = passes and (passed > 0 or rules.is_shadow), after, part.slot + 1
    numbers[report], numbers[report + 1], numbers[report + 2] = passed, owner, reported
    numbers[report + 3], numbers[report + 4], report = newest_at, frees_at, report + 5
  end
  if action == PEEK or not (is_changed or has_new_notes) then return passes end

  local clock, lifetime, notes_bytes = item.clock, nil, nil
  if renews or ends_at > expires_at or action >= REFUND then
    local guards, departed = unpack('<HB', value, FRONT_BYTES + 1)
    -- A key with one meter and nothing else may also expire sooner than was thought.
    local is_plain = layout.count == 1 and guards + departed == 0
    if ends_at > expires_at or (is_plain and clock.per_milli ~= 0) then
      expires_at, renews = expiry_for(ends_at, clock.now), true
    end
    if renews then
      lifetime = text(max(expires_at - clock.now, 0) + clock.grace)
      if guards + departed > 0 then notes, has_new_notes = notes or read_notes(value), true end
      notes_bytes = pack(FRONT, SHORT, signature, expires_at, start) .. sub(value, FRONT_BYTES + 1, start - 1)
    end
  end
  if has_new_notes then notes_bytes = pack_notes(notes, signature, expires_at, clock.now) end
  if action == RESET and layout.count == 1 and sub(notes_bytes, FRONT_BYTES + 1, FRONT_BYTES + 3) == '\0\0\0' then
    return true, ''
  end
  if copied <= #value then last = last .. sub(value, copied) end
  return passes, (notes_bytes or sub(value, 1, start - 1)) .. done .. last, lifetime
end

---Runs a call. Its limits are all charged or none.
---@param items Item[]
---@param index integer the position of its first key
---@param values string[] what has been read of each key
---@param repeats integer
---@param report integer
local function run_generally(items, index, values, repeats, report)
  -- If one of several limits refuses, the others must report their usage without this charge.
  for _, most in ipairs({ RESET, CONVERT }) do
    local passes, pending, place = true, {}, report
    for order, item in ipairs(items) do
      local passed, front, lifetime = decide(item, index + order - 1, values[order], min(item.action, most), repeats, place)
      passes, place = passes and passed, place + 5 * #item
      if front then pending[#pending + 1] = { key, arena, front, lifetime } end
    end
    if passes or most == CONVERT or place == report + 5 or items[1].action == PEEK and #items == 1 then
      for _, write in ipairs(pending) do
        key, arena = write[1], write[2]
        store(write[3], write[4])
      end
      return
    end
  end
end

return run_generally

-- The parts of a value that every call reads, and a new user's value.

local SHORT, LONG = 2, 3
-- The kind, the signature of the list of meters, when the key expires, and where the sections start.
local FRONT, FRONT_BYTES = '<BI4I6I3', 14
-- The kind, the front's offset and its room, the value's size, the first free node, the number of
-- logs that have pages, and the front's length.
local LONG_HEADER, LONG_HEADER_BYTES = '<BI4I3I4I4BI3', 20

-- The numbers of guards, of departed meters and of meters, and the label.
local NOTES = '<HBBBc0'
local METER = '<I7'

-- The section's length, the window times 64 plus the tail's form, the time of the newest charge or
-- change of policy, the units that counted then, the lineage, and the body's length.
local LOG, LOG_BYTES = '<HI6I6I4I4B', 23
-- The root, the height and the newest time of the tree; the units of its leaves up to the head's;
-- and the time and the form of the head.
local BODY, BODY_BYTES = '<I4BI6dI6B', 26
-- A log stays short up to here, which holds 100 requests of any window up to four hours.
local SHORT_TAIL_BYTES = 400
-- A leaf is its form and a run.
local LEAF_ROOM = 97
local MAX_UNITS = 2 ^ 32 - 1
local EMPTY_LOG = pack(LOG, LOG_BYTES, 0, 0, 0, 0, 0)

---@class Form
---@field code integer the bytes of a time * 8 + the bytes of a cost
---@field width integer
---@field time_span integer
---@field max_cost integer
---@field entry string the format of an entry
---@field section string the format of some bytes, and then a section that ends in one more entry

---@type table<integer, Form>
local forms = setmetatable({}, {
  __index = function(known, code)
    local for_time, for_cost = floor(code / 8), code % 8
    if for_time < 1 or for_time > 5 or for_cost < 1 or for_cost > 4 then error(UNREADABLE, 0) end
    local entry = string.format('I%dI%d', for_time, for_cost)
    known[code] = {
      code = code,
      width = for_time + for_cost,
      time_span = 256 ^ for_time,
      max_cost = 256 ^ for_cost - 1,
      entry = '<' .. entry,
      section = '<c0' .. sub(LOG, 2) .. 'c0c0' .. entry,
    }
    return known[code]
  end,
})

-- Where the old names lie among the keys, how many there are, the label, and the number of seeds.
local INTRODUCTION = '<HHBc0B'
-- A meter's id, when its usage ends, when its lockout ends, and its section if it has one.
local SEED = '<I7I6I6Hc0'

---@param id integer
---@return string
local function empty_section(id)
  return id % STRATEGIES == LOG_STRATEGY and EMPTY_LOG or EMPTY_TALLY
end

local first_old_name, old_values = unpack('<H', ARGV[2], #ARGV[2] - 1), nil

---Reads what the client has sent for a key that has no meter of some strategy yet.
---@param index integer the key's position
---@return string label, table<integer, {ends_at: integer, locked_until: integer, section: string}> seeds
local function read_introduction(index)
  local position = unpack('<I4', ARGV[2], 4 * index - 3)
  if position == 0 then error(WANTS_INTRODUCTION, 0) end
  local first, names, label, count, at = unpack(INTRODUCTION, ARGV[2], position)
  if names > 0 then
    -- The old names of the whole batch follow its own keys, and are read at once.
    old_values = old_values or call('MGET', spread(KEYS, first_old_name))
    for place = first - first_old_name + 1, first - first_old_name + names do
      if old_values[place] then error(HAS_OLD_STATE, 0) end
    end
  end
  local seeds = {}
  for order = 1, count do
    local seed = {}
    seed.id, seed.ends_at, seed.locked_until, seed.section, at = unpack(SEED, ARGV[2], at)
    seeds[order] = seed
  end
  return label, seeds
end

---@param layout Layout
---@return Rules[] rules those of each meter, longest window first
local function meters_of(layout)
  if not layout.meters then
    layout.meters = {}
    for slot = 1, layout.count do layout.meters[slot] = layout.rules[unpack('<H', layout.packed, 4 + 2 * slot)] end
  end
  return layout.meters
end

---The front of a user who has no usage.
---@param layout Layout
---@param label string
---@return string
local function new_front(layout, label)
  if not layout.unused then
    local ids, sections = '', ''
    for _, rules in ipairs(meters_of(layout)) do
      ids, sections = ids .. pack(METER, rules.id), sections .. empty_section(rules.id)
    end
    layout.unused = ids .. sections
  end
  local start = FRONT_BYTES + 6 + #label + 7 * layout.count
  return pack(FRONT .. NOTES .. 'c0', SHORT, layout.signature, 0, start, 0, 0, layout.count, #label, label, layout.unused)
end

---A key's time of expiry: a little later than it must be, so that most charges need not renew it.
---@param ends_at integer
---@param now integer
---@return integer
local function expiry_for(ends_at, now)
  return ends_at + floor(max(ends_at - now, 0) / 32)
end


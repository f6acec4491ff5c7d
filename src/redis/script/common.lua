-- The script is this file, counter.lua, log.lua, windows.lua, fleet.lua and batch.lua, in that order.
--
-- It only changes state and reports usage; the client works out the decision from that.
-- Every number is an integer of at most 53 bits. Commands get their numbers as text, because
-- Lua's own conversion drops digits and some servers would write 1e9.

-- With no arguments it is only being loaded.
if #ARGV == 0 then return '' end

local call, pack, unpack, spread = redis.call, struct.pack, struct.unpack, unpack
local sub, max, min, floor = string.sub, math.max, math.min, math.floor

---What to do with a key. CONVERT is a peek that also stores a change of policy.
---@alias Action 0|1|2|3|4|5
local PEEK, CONVERT, CHARGE, REFUND, RESET, ANNOUNCE = 0, 1, 2, 3, 4, 5

---One policy at one time.
---@class Rules
---@field is_shadow boolean
---@field now integer milliseconds
---@field nanos integer past that millisecond
---@field since integer when the client took up this policy
---@field grace integer milliseconds that a key outlives its usage
---@field capacity integer the limit or, for a bucket, the most debt it allows
---@field span integer the window or, for a bucket, the debt of one token
---@field starts_at integer? when a calendar window starts; its `span` is then when it ends
---@field per_milli integer debt that a bucket sheds in a millisecond; 0 for a window
---@field per_nano integer the same in a nanosecond; 0 unless the bucket is fast
---@field least_pace number see `pace` in rules.rs
---@field most_pace number
---@field lockout integer milliseconds, or 0 for none
---@field shape integer for a log: window * 64 + bytes of a time * 8 + bytes of a total; else 0
---@field slack integer a log's time to live is this much longer, and is renewed this seldom

---@type table<integer, string>
local texts = {}

---@param number integer
---@return string
local function text(number)
  local digits = texts[number]
  if not digits then
    digits = string.format('%d', number)
    texts[number] = digits
  end
  return digits
end

---The time to live of a key whose usage ends at `ends_at`.
---@param rules Rules
---@param ends_at integer
---@return string
local function lifetime(rules, ends_at)
  local left = ends_at - rules.now
  return text(left > 0 and left + rules.grace or rules.grace)
end

---How many more keys go with each: none, its side key (see windows.lua), or that and its lock key.
local companions = string.byte(ARGV[1])
local has_side_keys = companions > 0
local ANOTHER_WINDOW = 'another window'

---Stops a call that needs its side key and lacks it, as another limiter wrote its state.
---@param rules Rules
---@param pace number that of the state
local function require_side_key(rules, pace)
  if not has_side_keys and (pace < rules.least_pace or pace > rules.most_pace) then
    error(ANOTHER_WINDOW, 0)
  end
end

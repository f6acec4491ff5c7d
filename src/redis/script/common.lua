-- The script is this file and those that mod.rs lists after it.
-- docs/redis-format.md describes the bytes that it stores.
--
-- It only changes state and reports usage; the client works out the decision from that.
-- Every number is an integer of at most 53 bits. Commands get their numbers as text, because
-- Lua's own conversion drops digits and some servers would write 1e9.

-- With no arguments it is only being loaded.
if #ARGV == 0 then return '' end

local call, pack, unpack, spread = redis.call, struct.pack, struct.unpack, unpack
local sub, max, min, floor = string.sub, math.max, math.min, math.floor

---What to do with a meter. CONVERT is a peek that also stores a change of policy.
---@alias Action 0|1|2|3|4
local PEEK, CONVERT, CHARGE, REFUND, RESET = 0, 1, 2, 3, 4

-- A meter's id ends in two bits for its strategy. Its window lies above the low 12 bits.
local STRATEGIES, LOG_STRATEGY, WINDOW_STEP = 4, 0, 4096

-- The errors that stop a call before it has written anything. The client can mend the first two.
local WANTS_INTRODUCTION, HAS_OLD_STATE = 'wants an introduction', 'has state of version 1'
local UNREADABLE = 'a key holds a value that ringlimit cannot read'

---One policy at one time.
---@class Rules
---@field id integer the meter that it judges
---@field is_log boolean
---@field is_shadow boolean
---@field is_update boolean whether the client had another policy before
---@field has_plans boolean whether other policies judge the same meter
---@field now integer milliseconds
---@field nanos integer past that millisecond
---@field since integer when the client took up this policy
---@field grace integer milliseconds that a key outlives its usage
---@field capacity integer the limit or, for a bucket, the most debt it allows
---@field span integer the window or, for a bucket, the debt of one token
---@field starts_at integer? when a calendar window starts; its `span` is then when it ends
---@field per_milli integer debt that a bucket sheds in a millisecond; 0 for a window
---@field per_nano integer the same in a nanosecond; 0 unless the bucket is fast
---@field slowest number debt that a bucket sheds in a millisecond under its slowest plan
---@field lockout integer milliseconds, or 0 for none

---A strategy. It reads a meter's section at a position of a string, and writes nothing. Its
---parameters are that string and position, the rules, the action, the cost, the units that must be
---free (for a refund, the time of its charge), a lineage, and how many calls ask this of 1 unit each.
---
---It returns the new section if that has changed, the position after the old one, when the usage
---ends, how many calls passed, the lineage, the usage before (for a refund, what came back), the
---time of the newest charge, the time of the log entry that the request waits for, and the units
---that were free.
---@alias Decide fun(value: string, at: integer, rules: Rules, action: Action, cost: integer, need: integer, mark: integer, repeats: integer): string?, integer, integer, integer, integer, integer, integer, integer, integer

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

-- The time, whether MGET met a long value, and then five numbers for each part: the status, the
-- lineage, the usage and two times.
local numbers = { 0, 0, 0 }


-- Reads or changes the journal of overrides, which is a header and then records. The header is a
-- number that changes when the journal is rewritten, the length of the whole, and the sum of the
-- records' checksums.
--
-- ARGV[1] is the header that the client has read up to. Then may come either
--   a whole new journal, which is written only if the client has missed nothing, or
--   a record, its checksum, and how many bytes the client may have missed for it to be appended.
-- The reply is 1 if something was written or else 0, the header, and the records that the client lacks.

local HEADER = '<c8I4I4'

---@type string, string
local key, known = KEYS[1], ARGV[1]
local header, written, read_to = redis.call('GETRANGE', key, '0', '15'), 0, 16

if #ARGV == 2 and header == known then
  redis.call('SET', key, ARGV[2])
  header, written = string.sub(ARGV[2], 1, 16), 1
elseif #known == 16 and #header == 16 and string.sub(header, 1, 8) == string.sub(known, 1, 8) then
  local generation, length, sum = struct.unpack(HEADER, header)
  read_to = struct.unpack('<I4', known, 9)
  if #ARGV == 4 and length >= read_to and length - read_to <= tonumber(ARGV[4]) then
    header, written = struct.pack(HEADER, generation, length + #ARGV[2], (sum + ARGV[3]) % 2 ^ 32), 1
    redis.call('SETRANGE', key, string.format('%d', length), ARGV[2])
    redis.call('SETRANGE', key, '0', header)
  end
end
return { written, header, redis.call('GETRANGE', key, string.format('%d', read_to), '-1') }

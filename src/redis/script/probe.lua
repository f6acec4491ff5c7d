-- Runs each command that the limiter's script uses, so that a server which refuses one says so.

---@type string
local key = KEYS[1]
redis.call('TIME')
redis.call('SET', key, 'probe', 'PX', '1000')
redis.call('SETRANGE', key, '0', 'P')
redis.call('GETRANGE', key, '0', '0')
redis.call('GET', key)
redis.call('MGET', key)
redis.call('PEXPIRE', key, '1000')
return redis.call('DEL', key)

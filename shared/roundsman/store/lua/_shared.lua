-- Comes before every script.
--
-- ARGV: the prefix; the time, if a test sets it; the arguments as JSON; then payloads, which Lua
-- never parses. Every script answers with the time first. An error in Lua keeps the writes before
-- it, so scripts check first and write last. All are safe to send twice.
--
-- A run's hash:
--   format agent tenant scope title home rank serial created ancestors claim    set at submit
--   queue       whose workers it needs next: `home`, unless a tool is bound to another
--   version op                                the log's last record, and the write that made it
--   state rounds spent held deadline packet   copied from the log by each commit
--   cap spent_below held_below                its budget, and its descendants' part of it
--   place       queued, sent, leased, waiting or ended; what the run's due time means:
--                 queued   look in on it        sent    its message is lost
--                 leased   its lease expires    waiting its timer fires
--                 ended    its review expires
--   token owner the lease
--   room        the bytes that are held for the result of a write in flight
--   lost_by     the worker whose lease expired, until the log says so
--   crashes     leases lost since a worker last gave one up
--   sends       messages sent since the last commit
--   ready       since when it has waited for a worker; `waited`, how long its last wait was
--   cancel      who asked, until the run has acted on it
--   stopped_by  who asked, from then until the run is reopened
--   sent heard  how many messages it was sent, and how many of them are in its log
--   deaf        set while a message cannot reopen it
--   handoff     set while its packet waits for a person
--   archived    set while its log, packets and files are only in an archive

local args = cjson.decode(ARGV[3])
local now = tonumber(ARGV[2])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

local function read_hash(name)
  local flat, hash = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

local function has_mail(run)
  return tonumber(run.sent or 0) > tonumber(run.heard or 0)
end

local function signal(list)
  if redis.call('LLEN', list) == 0 then
    redis.call('LPUSH', list, 1)
    redis.call('PEXPIRE', list, 60000)
  end
end

local function count(series, amount)
  redis.call('HINCRBY', key.counters, series, amount)
end

-- Nearest first.
local function ancestors_of(run)
  local ids = {}
  for id in string.gmatch(run.ancestors or '', '%S+') do ids[#ids + 1] = id end
  return ids
end

local function root_of(id, run)
  return string.match(run.ancestors or id, '%S+$')
end

-- Shows a line of a run's log in the streams of its ancestors, without copying it.
local function show_above(id, run, line)
  for _, above in ipairs(ancestors_of(run)) do
    local last = redis.call('XREVRANGE', key.log(above), '+', '-', 'COUNT', 1)[1]
    if last then
      local version, position = string.match(last[1], '(%d+)-(%d+)')
      redis.call('XADD', key.log(above), version .. '-' .. position + 1, 'child', id .. ' ' .. line)
    end
  end
end

-- The tenant's own cap, or else the default; nil if there is none.
local function tenant_cap(scope, name)
  return tonumber(redis.call('HGET', key.tenant(scope), name)
    or redis.call('HGET', key.tenant('*'), name) or 'none')
end

-- `:checkhealth hermes`. It starts no daemon.

local Connection = require("hermes.connection")
local daemon = require("hermes.daemon")
local program = require("hermes.program")

local M = {}

local PATIENCE_MS = 10000

--- Waits for what `start` hands to its callback; gives nothing if that takes too long.
---@param start fun(done: function)
---@return any, any
local function await(start)
  local results
  start(function(...)
    results = { ... }
  end)
  vim.wait(PATIENCE_MS, function() return results ~= nil end, 10)
  results = results or {}
  return results[1], results[2]
end

function M.check()
  vim.health.start("hermes")
  local problem, place = await(program.locate)
  if not place then
    return vim.health.error(problem or "`hermes daemon socket` does not finish")
  end
  vim.health.ok(("profile %s, socket %s"):format(place.profile, place.socket))

  local connection = await(function(done) Connection.open(place.socket, done, function() end) end)
  if not connection then
    return vim.health.info("no daemon runs; :Hermes or :HermesSpawn starts one")
  end
  local error, greeting = await(function(done)
    connection:call("daemon.hello", { protocol = daemon.PROTOCOL }, done)
  end)
  connection:close()
  if not greeting then
    local advice = ("Run `hermes -p %s daemon restart`, and update the plugin."):format(place.profile)
    return vim.health.error(error and error.message or "the daemon does not answer", advice)
  end
  vim.health.ok(("the daemon answers: version %s, protocol %d"):format(greeting.version, greeting.protocol))
  if greeting.held > 0 then
    local advice = ("`hermes -p %s daemon start` sets it going."):format(place.profile)
    vim.health.warn("work is paused because the daemon was stopped", advice)
  end
end

return M

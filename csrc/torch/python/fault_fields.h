// Reads what `Fault.native_fields` in pgsim/faults/spec.py writes.
#pragma once

#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/faults/fault.h"

namespace pgsim {

// `names` lists the enumerators in order.
template <class Enum>
Enum enumNamed(const std::string& name, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    throw std::invalid_argument("the extension does not know " + name);
  }
  return static_cast<Enum>(found - names.begin());
}

inline FaultKind kindNamed(const std::string& name) {
  return enumNamed<FaultKind>(
      name, {"hang", "comm_error", "init_error", "skip", "corrupt", "slow", "device_error", "uce",
             "watchdog_stall", "dump_stall", "link_down", "store_down", "stall", "host_down",
             "kill", "exit", "oom", "raise"});
}

inline Trigger triggerNamed(const std::string& name) {
  return enumNamed<Trigger>(
      name, {"boundary", "phase", "call", "gradient", "collective", "comm_init", "timer"});
}

inline DeviceError deviceErrorNamed(const std::string& name) {
  return enumNamed<DeviceError>(
      name, {"", "assert", "illegal_address", "uce", "ecc", "link", "lost", "retry_failed"});
}

inline Fault faultFrom(const pybind11::dict& fields) {
  // A field that is missing or None keeps its default.
  const auto has = [&](const char* key) { return fields.contains(key) && !fields[key].is_none(); };
  const auto read = [&]<class T>(const char* key, T& field) {
    if (has(key)) {
      field = fields[key].cast<T>();
    }
  };
  const auto text = [&](const char* key) { return fields[key].cast<std::string>(); };

  Fault fault;
  fault.json = pybind11::module_::import("json").attr("dumps")(fields).cast<std::string>();
  fault.kind = kindNamed(text("kind"));
  fault.trigger = triggerNamed(text("trigger"));
  read("plan_index", fault.planIndex);
  read("salt", fault.salt);
  read("ranks", fault.ranks);
  read("random_rank", fault.randomRank);
  read("hosts", fault.hosts);
  read("job_wide", fault.jobWide);
  read("op", fault.op);
  read("group", fault.group);
  read("seq", fault.seq);
  read("step", fault.step);
  read("phase", fault.phase);
  read("call", fault.call);
  read("attempt", fault.attempt);
  read("after_index", fault.afterPlanIndex);
  read("p", fault.chance);
  read("nth", fault.nth);
  read("times", fault.times);
  read(fault.kind == FaultKind::Slow ? "by" : "for", fault.duration);
  read("message", fault.message);
  read("signal", fault.signal);
  read("gil", fault.holdsGil);
  read("between", fault.between);
  read("detect", fault.detect);
  if (has("not_before_ns")) {
    fault.notBefore = TimePoint(Duration(fields["not_before_ns"].cast<int64_t>()));
  }

  if (fault.kind == FaultKind::CommError || fault.kind == FaultKind::InitError) {
    fault.error = text("code") == "remote"   ? CommError::Remote
                  : text("code") == "system" ? CommError::System
                                             : CommError::Internal;
  } else if (fault.kind == FaultKind::Exit) {
    read("code", fault.exitCode);
  } else if (fault.kind == FaultKind::Corrupt) {
    fault.corruption = {enumNamed<Corruption::With>(text("with"), {"nan", "inf", "bitflip"}),
                        enumNamed<Corruption::In>(text("in"), {"input", "output", "gradient"}),
                        fault.salt};
  }
  return fault;
}

}  // namespace pgsim

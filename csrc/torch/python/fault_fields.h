// Reads what `Fault.native_fields` in pgsim/faults/spec.py writes.
#pragma once

#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/faults/fault.h"

namespace pgsim {

template <class Enum>
Enum named(const std::string& name, std::initializer_list<std::pair<std::string_view, Enum>> all) {
  for (const auto& [candidate, value] : all) {
    if (candidate == name) {
      return value;
    }
  }
  throw std::invalid_argument("the extension does not know " + name);
}

inline Trigger triggerNamed(const std::string& name) {
  using enum Trigger;
  return named<Trigger>(name, {{"boundary", Boundary},
                               {"phase", Phase},
                               {"call", Call},
                               {"gradient", Gradient},
                               {"collective", Collective},
                               {"comm_init", CommInit},
                               {"timer", Timer},
                               {"file", File}});
}

inline DeviceError deviceErrorNamed(const std::string& name) {
  return named<DeviceError>(name, {{"assert", DeviceError::Assert},
                                   {"illegal_address", DeviceError::IllegalAddress},
                                   {"uce", DeviceError::Uce},
                                   {"ecc", DeviceError::Ecc},
                                   {"link", DeviceError::Link},
                                   {"lost", DeviceError::Lost},
                                   {"retry_failed", DeviceError::RetryFailed},
                                   {"suspect_memory", DeviceError::SuspectMemory},
                                   {"suspect_remote", DeviceError::SuspectRemote}});
}

inline FaultKind kindFrom(const pybind11::dict& fields) {
  using Acts = FaultKind::Acts;
  using Breaks = FaultKind::Breaks;
  using Then = FaultKind::Then;
  return {
      .name = fields["kind"].cast<std::string>(),
      .acts = named<Acts>(fields["acts"].cast<std::string>(),
                          {{"by_effect", Acts::ByEffect},
                           {"under_call", Acts::UnderCall},
                           {"in_call", Acts::InCall},
                           {"instead_of_call", Acts::InsteadOfCall}}),
      .breaks = named<Breaks>(fields["breaks"].cast<std::string>(), {{"rank", Breaks::Rank},
                                                                     {"link", Breaks::Link},
                                                                     {"host", Breaks::Host},
                                                                     {"store", Breaks::Store},
                                                                     {"job", Breaks::Job}}),
      .order = fields["order"].cast<int>(),
      .then = named<Then>(fields["then"].cast<std::string>(), {{"goes_on", Then::GoesOn},
                                                               {"blocks", Then::Blocks},
                                                               {"is_killed", Then::IsKilled},
                                                               {"exits", Then::Exits},
                                                               {"raises", Then::Raises}}),
      .needsTorch = fields["needs_torch"].cast<bool>(),
      .confirmsItself = fields["confirms_itself"].cast<bool>(),
  };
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
  fault.kind = kindFrom(fields);
  fault.trigger = triggerNamed(text("trigger"));
  read("plan_index", fault.planIndex);
  read("salt", fault.salt);
  read("ranks", fault.ranks);
  read("random_rank", fault.randomRank);
  read("hosts", fault.hosts);
  read("op", fault.op);
  read("group", fault.group);
  read("seq", fault.seq);
  read("step", fault.step);
  read("phase", fault.phase);
  read("call", fault.call);
  read("io", fault.io);
  read("path", fault.path);
  read("in_rank", fault.inRank);
  read("in_worker", fault.inWorker);
  read("attempt", fault.attempt);
  read("after_index", fault.afterPlanIndex);
  read("after_delay", fault.afterDelay);
  read("p", fault.chance);
  read("nth", fault.nth);
  read("times", fault.times);
  read("for", fault.duration);
  read("exit_code", fault.exitCode);
  read("message", fault.message);
  read("signal", fault.signal);
  read("gil", fault.holdsGil);
  read("between", fault.between);
  read("detect", fault.detect);
  read("errno", fault.fileError);
  read("stretch", fault.stretch);
  read("helper", fault.helper);
  if (has("not_before_ns")) {
    fault.notBefore = TimePoint(Duration(fields["not_before_ns"].cast<int64_t>()));
  }
  if (has("error")) {
    fault.error = named<CommError>(text("error"), {{"remote", CommError::Remote},
                                                   {"system", CommError::System},
                                                   {"internal", CommError::Internal}});
  }
  if (has("with")) {
    using With = Corruption::With;
    using In = Corruption::In;
    fault.corruption = {
        named<With>(text("with"),
                    {{"nan", With::Nan}, {"inf", With::Inf}, {"bitflip", With::Bitflip}}),
        named<In>(text("in"),
                  {{"input", In::Input}, {"output", In::Output}, {"gradient", In::Gradient}}),
        fault.salt};
  }
  return fault;
}

}  // namespace pgsim

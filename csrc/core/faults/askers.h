// The faults that fire at a call on a file, or in a process under the rank.
#pragma once

#include "core/faults/fault.h"
#include "core/record/question.h"

namespace pgsim {

// Asks the rank above this process whether a fault fires as it enters a function. It may throw.
void enterCallInWorker(const std::string& name);

}  // namespace pgsim

extern "C" {
// The rank's FileHook.
pgsim::Verdict pgsim_answer_file_call(const pgsim::Question* question, pgsim::Tear tear);
// Starts answering the processes under this one. Returns whether it could.
bool pgsim_answer_children(unsigned long long token);
}

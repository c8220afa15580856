#include "torch/groups/adapter.h"

#include "torch/backends/gloo/faults.h"

namespace pgsim {
namespace {

class GlooAdapter final : public GroupAdapter {
 public:
  bool owns(c10d::Backend& backend, c10::DeviceType device) const override {
    return device == c10::kCPU && backend.getBackendName() == "gloo";
  }

  void run(CollectiveCall& call, c10d::Backend& backend, Ticket ticket) const override {
    runOnGloo(call, backend, ticket.effects, ticket.traced);
  }
};

const GlooAdapter kGlooAdapter;

}  // namespace
}  // namespace pgsim

#include <gtest/gtest.h>

#include <future>

#include "core/device/host.h"
#include "waiting.h"

namespace pgsim::test {
namespace {

TEST(DeviceTest, MemoryHasAnEndAndComesBack) {
  Host host(2, 1000);
  Device& device = host.device(0);
  void* most = device.allocate(600);
  ASSERT_NE(most, nullptr);
  EXPECT_EQ(device.allocate(401), nullptr);
  EXPECT_EQ(device.allocate(SIZE_MAX), nullptr);
  EXPECT_EQ(device.memory().freeBytes(), 400u);
  EXPECT_EQ(host.device(1).memory().freeBytes(), 1000u);

  EXPECT_TRUE(device.free(most));
  EXPECT_FALSE(device.free(most));
  EXPECT_EQ(device.memory().freeBytes(), 1000u);
}

TEST(DeviceTest, FreeingWaitsForEveryStreamEvenADestroyedOne) {
  Host host(1, 1000);
  Device& device = host.device(0);
  const auto gate = std::make_shared<Latch>();
  Stream& stream = device.createStream(0, /*blocking=*/false);
  stream.waitFor({gate, {}});
  device.destroyStream(stream);

  auto freed = std::async(std::launch::async, [&] { return device.free(device.allocate(8)); });
  EXPECT_EQ(freed.wait_for(kSettle), std::future_status::timeout);
  gate->open();
  EXPECT_TRUE(freed.get());
}

TEST(DeviceTest, OnlyABlockingStreamWaitsForTheDefaultStream) {
  Host host(1, 1000);
  Device& device = host.device(0);
  const auto gate = std::make_shared<Latch>();
  device.defaultStream().waitFor({gate, {}});
  for (const bool blocking : {false, true}) {
    Stream& stream = device.createStream(0, blocking);
    device.orderWithDefaultStream(stream);
    EXPECT_EQ(stream.idle(), !blocking);
  }
  gate->open();
  device.synchronize();
}

TEST(MemoryMapTest, FindsInteriorPointersAndRefusesOverlaps) {
  std::byte memory[30];
  const auto kind = MemoryRange::Kind::Registered;
  MemoryMap map;
  ASSERT_TRUE(map.insert({memory + 10, 10, kind, 3}));
  EXPECT_FALSE(map.find(memory + 9));
  EXPECT_EQ(map.find(memory + 19)->device, 3);
  EXPECT_FALSE(map.find(memory + 20));
  EXPECT_FALSE(map.insert({memory, 11, kind, 0}));
  EXPECT_FALSE(map.insert({memory + 19, 2, kind, 0}));
  EXPECT_TRUE(map.insert({memory, 10, kind, 0}));
  EXPECT_FALSE(map.take(memory, MemoryRange::Kind::Pinned));
}

TEST(HostTest, SelectsDevicesAsCudaVisibleDevicesDoes) {
  Host host(4, 1000);
  const auto selected = [&](std::optional<std::string_view> list) {
    std::vector<int> indices;
    for (const Device* device : host.select(list)) {
      indices.push_back(device->index());
    }
    return indices;
  };
  EXPECT_EQ(selected(std::nullopt), (std::vector{0, 1, 2, 3}));
  EXPECT_EQ(selected("3, 1"), (std::vector{3, 1}));
  EXPECT_EQ(selected("2,-1,0"), (std::vector{2}));
  EXPECT_EQ(selected("0,4,1"), (std::vector{0}));
  EXPECT_EQ(selected("GPU-" + Host::uuidOf(2).substr(0, 8)), (std::vector{2}));
  EXPECT_TRUE(selected("").empty());
  EXPECT_TRUE(selected("1,1").empty());
}

}  // namespace
}  // namespace pgsim::test

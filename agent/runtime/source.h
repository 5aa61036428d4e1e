// Where releases come from. agent/sources has the two kinds; an inventory takes any number of each.
#pragma once

#include "agent/base/json.h"

#include "agent/core/inputs.h"

namespace belay::runtime {

class Inventory;
class InventorySync;
class Tracker;

// Thread-safe. A name is one source's at a time.
class Source {
 public:
  virtual ~Source() = default;

  // Whether the release is this source's, or last was.
  virtual bool Has(const Release& release) const = 0;
  // Empty when it has nothing of that name.
  virtual absl::StatusOr<std::optional<core::SourceReading>> Read(const Release& release,
                                                                  const core::ReadScope& scope) const = 0;
  // Tells `inventory` of the releases of `ns`, or of all if it is empty, that differ from what it knows.
  virtual absl::Status Scan(Inventory& inventory, const std::string& ns) = 0;
  // Does the same from now on, through the watches of `sync`.
  virtual void Follow(Inventory& inventory, InventorySync& sync) = 0;

  // The engine that tracks this source's objects, or null where they bear Helm's marks.
  virtual const Tracker* tracker() const { return nullptr; }
};

}  // namespace belay::runtime

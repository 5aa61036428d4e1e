#include "agent/core/writer.h"

#include <algorithm>

namespace belay::core {

// An attempt that is still at work began after its process took the lead, and after that process's last
// failure. One clock then stamps all three in order, so skew between machines can hide evidence but not make
// any. Times within one second have no order.
bool EngineWriterGone(const ReleaseSnapshot& snapshot) {
  const Revision* newest = snapshot.release->Newest();
  const EngineWriter& writer = snapshot.desired.writer;
  if (newest == nullptr || writer.wrote.empty()) return false;
  const Record& record = newest->record;
  return (IsPending(record.status) || record.status == HelmStatus::kUninstalling) &&
         writer.wrote == record.resource_version && record.written != Time{} &&
         record.written < std::max(writer.leading_since, writer.failed);
}

}  // namespace belay::core

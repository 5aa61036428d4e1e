#include "agent/operations/apply/chart_files.h"

#include <fcntl.h>
#include <zlib.h>

#include <charconv>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/inflater.h"

namespace belay::operations {
namespace {

namespace fs = std::filesystem;

// Helm's own limits for an unpacked chart, and for one of its files.
constexpr std::size_t kMaxUnpackedBytes = std::size_t{100} << 20;
constexpr std::size_t kMaxChartFileBytes = std::size_t{5} << 20;
constexpr std::size_t kMaxNestedBytes = std::size_t{12} << 20;  // Of a file and the archives that it is in.
constexpr int kMaxNesting = 10;
constexpr std::size_t kMaxNameRecordBytes = std::size_t{64} << 10;
constexpr std::size_t kMaxNameRecords = 16;
constexpr std::size_t kBlock = 512;

absl::Status BadArchive(std::string_view why) { return InvalidArgument("the chart archive {}", why); }

std::string_view HeaderText(std::string_view header, std::size_t offset, std::size_t size) {
  const std::string_view field = header.substr(offset, size);
  return field.substr(0, field.find('\0'));
}

absl::StatusOr<std::size_t> EntrySize(std::string_view header) {
  constexpr std::string_view kPadding(" \0", 2);
  std::string_view digits = header.substr(124, 12);
  digits.remove_prefix(std::min(digits.find_first_not_of(kPadding), digits.size()));
  digits = digits.substr(0, digits.find_last_not_of(kPadding) + 1);
  std::size_t size = 0;
  if (std::from_chars(digits.begin(), digits.end(), size, 8).ptr != digits.end()) {
    return BadArchive("is not a tar file");
  }
  return size;
}

// Adds the paths in a PAX header, whose records read "LENGTH KEY=VALUE\n".
absl::Status ReadPax(std::string_view records, std::vector<std::string>& names) {
  while (!records.empty()) {
    std::size_t length = 0;
    const std::size_t digits = std::from_chars(records.begin(), records.end(), length).ptr - records.begin();
    if (length < digits + 2 || length > records.size()) return BadArchive("has a corrupt header");
    const std::string_view record = records.substr(digits + 1, length - digits - 2);
    if (record.starts_with("size=") || record.starts_with("GNU.sparse")) {
      return BadArchive("has a sparse or oversized file");
    }
    if (record.starts_with("path=")) names.emplace_back(record.substr(record.find('=') + 1));
    records.remove_prefix(length);
  }
  return absl::OkStatus();
}

std::string FileName(std::string path) {
  std::ranges::replace(path, '\\', '/');
  const fs::path normal = fs::path(path).lexically_normal();
  return normal.has_filename() ? normal.filename() : normal.parent_path().filename();
}

// An archive has one folder, named after its chart. That of the outermost is no part of a file's path.
fs::path Unpacked(const fs::path& folder, const fs::path& entry) {
  return folder.empty() && !entry.empty() ? entry.lexically_relative(*entry.begin()) : folder / entry;
}

class Unpacker {
 public:
  explicit Unpacker(absl::FunctionRef<absl::Status(const ChartFile&)> visit) : visit_(visit) {}

  absl::Status Archive(Inflater::Source source, const fs::path& folder, int depth) {
    if (depth > kMaxNesting) return BadArchive(fmt::format("nests more than {} archives", kMaxNesting));
    Inflater tar(std::move(source));
    std::vector<std::string> names;
    while (true) {
      BELAY_ASSIGN_OR_RETURN(const std::string header, Read(tar, kBlock));
      if (header.size() < kBlock) return absl::OkStatus();
      BELAY_ASSIGN_OR_RETURN(const std::size_t size, EntrySize(header));
      BELAY_ASSIGN_OR_RETURN(const std::string body, Read(tar, size));
      if (body.size() < size) return BadArchive("is cut short");
      BELAY_RETURN_IF_ERROR(Read(tar, (kBlock - size % kBlock) % kBlock).status());

      const char type = header[156];
      const bool names_next = type == 'x' || type == 'g' || type == 'L';
      if ((names_next && size > kMaxNameRecordBytes) || names.size() > kMaxNameRecords)
        return BadArchive("has an oversized header");
      if (type == 'x' || type == 'g') {
        BELAY_RETURN_IF_ERROR(ReadPax(body, names));
      } else if (type == 'L') {
        names.emplace_back(HeaderText(body, 0, size));
      } else if (type == '0' || type == '\0' || (type == '5' && size == 0)) {
        const std::string_view name = HeaderText(header, 0, 100);
        const fs::path path =
            names.empty() ? fs::path(HeaderText(header, 345, 155)) / name : fs::path(names.back());
        names.emplace_back(name);
        names.push_back(fmt::format("{}/{}", HeaderText(header, 345, 155), name));
        names.push_back(fmt::format("{}/{}", HeaderText(header, 345, 131), name));  // As star writes it.
        const auto is_folder = [](const std::string& each) { return each.ends_with('/'); };
        if (type == '\0' && size > 0 && std::ranges::any_of(names, is_folder)) {
          return BadArchive("has a folder with contents of its own");
        }
        BELAY_RETURN_IF_ERROR(File(Unpacked(folder, path), names, body, depth));
        names.clear();
      } else {
        return BadArchive("holds a link or a special file");
      }
    }
  }

 private:
  absl::StatusOr<std::string> Read(Inflater& tar, std::size_t size) {
    if (size > budget_)
      return BadArchive(fmt::format("unpacks to more than {} MiB", kMaxUnpackedBytes >> 20));
    if (size > kMaxChartFileBytes)
      return InvalidArgument("a file of the chart is larger than {} MiB", kMaxChartFileBytes >> 20);
    if (held_ + size > kMaxNestedBytes)
      return BadArchive(fmt::format("nests more than {} MiB of archives", kMaxNestedBytes >> 20));
    budget_ -= size;
    std::optional<std::string> bytes = tar.Read(size);
    if (!bytes) return BadArchive("is corrupt or cut short");
    return *std::move(bytes);
  }

  absl::Status File(const fs::path& path, const std::vector<std::string>& names, std::string_view bytes,
                    int depth) {
    ChartFile file{path, Transformed(names, FileName), bytes};
    const auto is_archive = [](const fs::path& name) { return name.extension() == ".tgz"; };
    // Helm drops a byte order mark from every file, archives included.
    while (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
    const bool nests = std::ranges::any_of(file.names, is_archive) && bytes.starts_with("\x1f\x8b");
    // Only those under charts/ are subcharts.
    file.is_subchart = nests && path.parent_path().filename() == "charts";
    BELAY_RETURN_IF_ERROR(visit_(file));
    if (!nests) return absl::OkStatus();
    held_ += file.bytes.size();
    absl::Status status = Archive([&bytes] { return std::exchange(bytes, {}); },
                                  file.is_subchart ? path.parent_path() : path, depth + 1);
    held_ -= file.bytes.size();
    return status;
  }

  const absl::FunctionRef<absl::Status(const ChartFile&)> visit_;
  std::size_t budget_ = kMaxUnpackedBytes;
  std::size_t held_ = 0;
};

// In GNU's format, whose entries of type 'L' hold a name of any length.
std::string TarHeader(std::string_view name, char type, std::size_t size) {
  std::string header(kBlock, '\0');
  const auto put = [&](std::size_t offset, std::string_view text) {
    text.copy(&header[offset], text.size());
  };
  put(0, name.substr(0, 100));
  put(100, "0000644");
  put(124, fmt::format("{:011o}", size));
  put(148, "        ");
  put(156, {&type, 1});
  put(257, "ustar  ");
  unsigned checksum = 0;
  for (const char byte : header) checksum += static_cast<unsigned char>(byte);
  put(148, fmt::format("{:06o}{}", checksum, '\0'));
  return header;
}

}  // namespace

absl::Status ForEachChartFile(const fs::path& chart,
                              absl::FunctionRef<absl::Status(const ChartFile&)> visit) {
  const Descriptor file(open(chart.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, "cannot read the chart");
  std::string piece;
  const auto next = [&]() -> std::string_view {
    return piece = file.ReadUpTo(std::size_t{64} << 10).value_or("");
  };
  return Unpacker(visit).Archive(next, {}, 0);
}

absl::StatusOr<MemoryFile> PackChart(std::vector<ChartEntry> files) {
  // Helm reads a folder's entries by name, and each subfolder in its turn.
  const auto slash_first = [](char c) { return c == '/' ? 0 : static_cast<unsigned char>(c); };
  std::ranges::sort(files, [&](const ChartEntry& a, const ChartEntry& b) {
    return std::ranges::lexicographical_compare(a.path, b.path, {}, slash_first, slash_first);
  });
  BELAY_ASSIGN_OR_RETURN(MemoryFile archive, MemoryFile::Create());
  gzFile gzip = gzopen(archive.path().c_str(), "wb0e");  // It is not worth compressing.
  if (gzip == nullptr) return absl::ErrnoToStatus(errno, "cannot pack the chart");
  const auto write = [&](std::string_view bytes) { gzwrite(gzip, bytes.data(), bytes.size()); };
  const auto add = [&](std::string_view name, char type, std::string_view bytes) {
    write(TarHeader(name, type, bytes.size()));
    write(bytes);
    write(std::string((kBlock - bytes.size() % kBlock) % kBlock, '\0'));
  };
  for (const ChartEntry& file : files) {
    const std::string name = fmt::format("chart/{}", file.path);
    if (name.size() > 100) add("././@LongLink", 'L', name);
    add(name, '0', file.bytes);
  }
  write(std::string(2 * kBlock, '\0'));
  int error = Z_OK;
  gzerror(gzip, &error);
  if (gzclose(gzip) != Z_OK || error != Z_OK) return absl::InternalError("cannot pack the chart");
  return archive;
}

}  // namespace belay::operations

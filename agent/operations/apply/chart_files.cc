#include "agent/operations/apply/chart_files.h"

#include <libdeflate.h>

#include <charconv>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/helm_program.h"

namespace belay::operations {
namespace {

namespace fs = std::filesystem;

// Helm's own limit for an unpacked chart.
constexpr std::size_t kMaxUnpackedBytes = std::size_t{100} << 20;
constexpr int kMaxNesting = 10;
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

  absl::Status File(const fs::path& path, const std::vector<std::string>& names, std::string_view bytes,
                    int depth) {
    const ChartFile file{path, Transformed(names, FileName), bytes};
    if (!path.empty() || depth > 0) BELAY_RETURN_IF_ERROR(visit_(file));
    const auto is_archive = [](const fs::path& name) { return name.extension() == ".tgz"; };
    // Helm drops a byte order mark from every file, archives included.
    while (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
    if (std::ranges::none_of(file.names, is_archive) || !bytes.starts_with("\x1f\x8b"))
      return absl::OkStatus();
    // Only those under charts/ are subcharts.
    return Archive(bytes, path.parent_path().filename() == "charts" ? path.parent_path() : path, depth + 1);
  }

 private:
  absl::StatusOr<std::string> Gunzip(std::string_view gzip) {
    const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decompressor(
        libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    if (!decompressor) throw std::bad_alloc();
    // Pages that are never written cost nothing.
    const auto buffer = std::make_unique_for_overwrite<char[]>(budget_);
    std::size_t size = 0;
    // Members may follow one another, and tar may pad the last with zeros.
    while (gzip.find_first_not_of('\0') != std::string_view::npos) {
      std::size_t read = 0;
      std::size_t written = 0;
      const libdeflate_result result = libdeflate_gzip_decompress_ex(
          decompressor.get(), gzip.data(), gzip.size(), &buffer[size], budget_ - size, &read, &written);
      if (result == LIBDEFLATE_INSUFFICIENT_SPACE) {
        return BadArchive(fmt::format("unpacks to more than {} MiB", kMaxUnpackedBytes >> 20));
      }
      if (result != LIBDEFLATE_SUCCESS) return BadArchive("is corrupt or cut short");
      gzip.remove_prefix(read);
      size += written;
    }
    budget_ -= size;
    return std::string(buffer.get(), size);
  }

  absl::Status Archive(std::string_view gzip, const fs::path& folder, int depth) {
    if (depth > kMaxNesting) return BadArchive(fmt::format("nests more than {} archives", kMaxNesting));
    BELAY_ASSIGN_OR_RETURN(const std::string unpacked, Gunzip(gzip));
    std::vector<std::string> names;
    for (std::string_view rest = unpacked; rest.size() >= kBlock;) {
      const std::string_view header = rest.substr(0, kBlock);
      rest.remove_prefix(kBlock);
      BELAY_ASSIGN_OR_RETURN(const std::size_t size, EntrySize(header));
      if (size > rest.size()) return BadArchive("is cut short");
      const std::string_view body = rest.substr(0, size);
      rest.remove_prefix(std::min((size + kBlock - 1) / kBlock * kBlock, rest.size()));

      const char type = header[156];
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
    return absl::OkStatus();
  }

  const absl::FunctionRef<absl::Status(const ChartFile&)> visit_;
  std::size_t budget_ = kMaxUnpackedBytes;
};

}  // namespace

absl::Status ForEachChartFile(const fs::path& chart,
                              absl::FunctionRef<absl::Status(const ChartFile&)> visit) {
  std::vector<fs::path> files;
  std::error_code error;
  if (fs::is_directory(chart, error)) {
    for (fs::recursive_directory_iterator entry(chart, error), end; entry != end; entry.increment(error)) {
      if (entry->is_regular_file()) files.push_back(entry->path());
    }
  } else {
    files.push_back(chart);
  }
  if (error) return absl::InternalError("cannot read the chart: " + error.message());

  std::ranges::sort(files);  // As Helm reads them.
  Unpacker unpacker(visit);
  for (const fs::path& file : files) {
    BELAY_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file, kMaxChartBytes));
    const fs::path path = file == chart ? fs::path() : file.lexically_relative(chart);
    BELAY_RETURN_IF_ERROR(unpacker.File(path, {file.filename()}, bytes, 0));
  }
  return absl::OkStatus();
}

}  // namespace belay::operations

// bin/belay of the archive. It is linked statically, and starts belay with the loader and the libraries in
// lib/belay, so that the host's C library does not matter. It sets no LD_ variable: Helm and credential
// plugins are the host's programs.
#include <sys/auxv.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace {

// Empty if unknown. The path that exec was given serves where /proc is not mounted.
std::string OwnPath() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  for (const char* path : {"/proc/self/exe", reinterpret_cast<const char*>(getauxval(AT_EXECFN))}) {
    char resolved[PATH_MAX];
    if (realpath(path, resolved) != nullptr) return resolved;
  }
  return "";
}

// The host's own list comes first, since it has the authorities that its owner added or removed.
std::string RootsFile(const std::string& lib) {
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt",                 // Debian, Alpine, Arch
                           "/etc/pki/tls/certs/ca-bundle.crt",                   // Red Hat
                           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
                           "/etc/ssl/ca-bundle.pem",                             // SUSE
                           "/etc/ssl/cert.pem"}) {
    if (access(file, R_OK) == 0) return file;
  }
  return lib + "/roots.pem";
}

}  // namespace

int main(int argc, char** argv) {
  const std::string self = OwnPath();
  const std::string bin = self.substr(0, self.rfind('/'));
  const std::string lib = bin.substr(0, bin.rfind('/')) + "/lib/belay";
  const std::string loader = lib + "/ld-linux-x86-64.so.2";
  const std::string program = lib + "/belay";

  // Helm reads this variable too.
  const char* roots = std::getenv("SSL_CERT_FILE");
  if (roots == nullptr || *roots == '\0') setenv("SSL_CERT_FILE", RootsFile(lib).c_str(), 1);

  // The loader splits these lists at colons and spaces, so they hold no path.
  std::vector<const char*> words = {loader.c_str(), "--inhibit-cache", "--library-path", "$ORIGIN"};
  words.insert(words.end(), {"--preload", "libbelay_host.so", "--argv0", argv[0], program.c_str()});
  words.insert(words.end(), argv + 1, argv + argc);
  words.push_back(nullptr);
  execv(loader.c_str(), const_cast<char* const*>(words.data()));

  const int cause = errno;
  std::fprintf(stderr, "belay: cannot run %s: %s\n", loader.c_str(), std::strerror(cause));
  if (cause == ENOENT)
    std::fputs(
        "Keep the archive's bin and lib folders together, and link to bin/belay instead of copying it.\n",
        stderr);
  return 1;
}

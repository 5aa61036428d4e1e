// Preloaded by the archive's launcher. The host's settings name plugins that were built for the host's C
// library and OpenSSL, and this keeps them out of the archive's.
#include <nss.h>
#include <openssl/crypto.h>
#include <sys/prctl.h>

namespace {

[[gnu::constructor]] void KeepOutHostPlugins() {
  // /etc/hosts and /etc/resolv.conf, as for a static kubectl. Both are built into glibc.
  __nss_configure_lookup("hosts", "files dns");
  __nss_configure_lookup("passwd", "files");
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
  // ps would show the loader's name.
  prctl(PR_SET_NAME, "belay");
}

}  // namespace

// Where backups go, and how often.
#pragma once

#include <filesystem>

#include "agent/model/common.h"

namespace belay::backup {

struct Options {
  std::string url;       // s3://BUCKET or s3://BUCKET/PREFIX. Empty turns backups off.
  std::string endpoint;  // Such as https://s3.eu-west-1.amazonaws.com.
  std::string region = "us-east-1";
  // Holds the files AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if there is one, AWS_SESSION_TOKEN.
  std::filesystem::path credentials_dir;
  std::filesystem::path ca_file;  // Empty trusts the system's authorities.
  std::string label;              // For people: it goes into each backup's name.
  Seconds interval = std::chrono::hours(1);
  int keep = 72;
};

}  // namespace belay::backup

// The calls on the journal's backups, and what `belay doctor` says of them.
#pragma once

#include "agent/api/reads.h"

namespace belay::api {

absl::StatusOr<v1::ListBackupsResponse> ListBackups(Context& context, const Caller& caller,
                                                    const v1::ListBackupsRequest& request);
absl::StatusOr<v1::BackupJournalResponse> BackupJournal(Context& context, const Caller& caller,
                                                        const v1::BackupJournalRequest& request);
absl::StatusOr<v1::RestoreJournalResponse> RestoreJournal(Context& context, const Caller& caller,
                                                          const v1::RestoreJournalRequest& request);

// An imported export ends the notice that the journal was lost.
void NoteImport(Context& context);

// None with no agent.
std::vector<v1::Finding> DiagnoseBackups(const Context& context, const Caller& caller);

}  // namespace belay::api

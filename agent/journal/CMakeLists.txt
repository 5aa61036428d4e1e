belay_library(journal belay_base ${SQLITECPP} SQLite::SQLite3)

# Each folder is one engine, and makes the library of its own name.
set(engines argocd fleet flux k3s sveltos)
foreach(engine ${engines})
  add_subdirectory(${engine})
endforeach()
list(TRANSFORM engines PREPEND belay_)
belay_library(adapters belay_runtime ${engines})
add_subdirectory(cli)

# The generator and Go's own library are compiled anew in CI, which is much quicker without optimisation.
export CGO_ENABLED=0 GOFLAGS="-buildvcs=false '-gcflags=all=-N -l -dwarf=false'"

// Lets a stand-in take over from a library that was loaded before it, by rewriting the import
// tables of the loaded objects to what the loader would have put there.
#pragma once

extern "C" {

// Points every import that the loaded library `standIn` defines at it. Returns how many table
// entries changed, or -1 on failure.
int pgsim_rebind_library(const char* standIn);

// The same for one function, including the calls that its own library makes through the table.
int pgsim_rebind_function(const char* name, void* replacement);

// Changes one entry of a table that the loader has made read-only. Returns whether it could.
bool pgsim_rewrite_entry(void** entry, void* replacement);
}

// Python has no public way to do this, so the file uses its internal headers and is built apart.
#define Py_BUILD_CORE_MODULE
#include "torch/python/frames.h"

#include <frameobject.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#endif

#include <filesystem>

namespace pgsim {
namespace {

constexpr int kInstructionBytes = 2;

// PyUnicode_AsUTF8 allocates, which needs the GIL.
std::string utf8Of(PyObject* text) {
  std::u32string points;
  for (Py_ssize_t index = 0; index < PyUnicode_GET_LENGTH(text); ++index) {
    const Py_UCS4 point = PyUnicode_READ_CHAR(text, index);
    points.push_back(Py_UNICODE_IS_SURROGATE(point) ? U'\uFFFD' : point);
  }
  return std::filesystem::path(points).string();
}

}  // namespace

uint64_t PythonFrame::hash() const {
  const auto bits = [](const void* pointer) { return reinterpret_cast<uint64_t>(pointer); };
  return bits(code) * 0x9E3779B97F4A7C15 + bits(code->co_filename) * 0xC2B2AE3D27D4EB4F +
         (uint64_t(code->co_firstlineno) << 32 | uint32_t(instruction)) * 0x165667B19E3779F9;
}

std::string PythonFrame::file() const { return utf8Of(code->co_filename); }
std::string PythonFrame::function() const { return utf8Of(code->co_name); }
int PythonFrame::line() const { return PyCode_Addr2Line(code, instruction); }

std::span<PythonFrame> framesOfThisThread(std::span<PythonFrame> room) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == nullptr) {
    return {};
  }
  size_t count = 0;
#if PY_VERSION_HEX < 0x030B0000
  for (auto* frame = thread->frame; frame && count < room.size(); frame = frame->f_back) {
    room[count++] = {frame->f_code, frame->f_lasti * kInstructionBytes};
  }
#else
#if PY_VERSION_HEX >= 0x030D0000
  _PyInterpreterFrame* frame = thread->current_frame;
  const auto codeOf = _PyFrame_GetCode;
#else
  _PyInterpreterFrame* frame = thread->cframe->current_frame;
  const auto codeOf = [](_PyInterpreterFrame* one) { return one->f_code; };
#endif
  for (; frame != nullptr && count < room.size(); frame = frame->previous) {
    if (!_PyFrame_IsIncomplete(frame)) {
      room[count++] = {codeOf(frame), _PyInterpreterFrame_LASTI(frame) * kInstructionBytes};
    }
  }
#endif
  return room.first(count);
}

}  // namespace pgsim

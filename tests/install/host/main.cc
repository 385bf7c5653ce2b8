// In the shared library.
int CheckHost(bool has_reflection);

int main() {
#ifdef HAS_REFLECTION
  return CheckHost(true);
#else
  return CheckHost(false);
#endif
}

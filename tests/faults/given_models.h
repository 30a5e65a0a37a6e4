/* Sweeping model files that the caller names, for tests/python/test_allocations.py. */
#ifndef TESTS_FAULTS_GIVEN_MODELS_H
#define TESTS_FAULTS_GIVEN_MODELS_H

/* A cmocka test. Each line of standard input is a path. */
void given_models_are_run_and_exported(void **state);

#endif

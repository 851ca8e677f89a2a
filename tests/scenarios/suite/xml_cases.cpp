// Cases for Catch2, or with -DDOCTEST for doctest.
#if defined DOCTEST
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#define SECTION SUBCASE
#define HIDDEN(name) TEST_CASE(name *doctest::skip())
#define MAY_FAIL(name) TEST_CASE(name *doctest::may_fail())
#define SHOULD_FAIL(name) TEST_CASE(name *doctest::should_fail())
#define TWIN(name) TEST_CASE(name *doctest::test_suite("other"))
#define RUN(argc, argv) doctest::Context(argc, argv).run()
#else
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#define TWIN(name) TEST_CASE(name, "[other]")
#define HIDES_A_TWIN
#else
#define CATCH_CONFIG_RUNNER
#define CATCH_CONFIG_DISABLE_MATCHERS
#include <catch2/catch.hpp>
#define TWIN(name) TEST_CASE(name " ")
#define SKIP(why)
#endif
#define HIDDEN(name) TEST_CASE(name, "[.]")
#define MAY_FAIL(name) TEST_CASE(name, "[!mayfail]")
#define SHOULD_FAIL(name) TEST_CASE(name, "[!shouldfail]")
#define RUN(argc, argv) Catch::Session().run(argc, argv)
#endif

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <sys/wait.h>
#include <unistd.h>

// clang-format off
#define ODD(name) TEST_CASE(name) { std::printf("ran on line %d\n", __LINE__); }
ODD("a, b")
ODD("[")
ODD("back\\slash\\")
ODD("\"quoted\" <&> 'x'")
ODD("-dash")
ODD("~tilde")
ODD("#hash")
ODD("exclude:me")
ODD("*star*")
ODD("wh?t")
ODD(" blanks ")
ODD("line\nend\tand @tab")
ODD("bell\a")
ODD("spelled \\x07")
ODD("caf\xc3\xa9 caf\xe9")
ODD("/")
ODD("LETTERS")
TEST_CASE("letters") { FAIL("only the small ones"); }
TEST_CASE("what") { FAIL("no wildcard"); }
HIDDEN("a star is hidden") { std::abort(); }

TEST_CASE("do: pass") { std::printf("<b>pid %d</b>", getpid()); }
#ifdef HIDES_A_TWIN
HIDDEN("do: pass") { FAIL("it is hidden"); }
#endif
TEST_CASE("do: fail") {
    std::cout << "said <this>\n";
    int two = 2;
    SECTION("inner") { INFO("some context"); CHECK(two < 1); }
}
TEST_CASE("do: crash") { std::raise(SIGSEGV); }
TEST_CASE("do: throw") { throw std::runtime_error("thrown"); }
TEST_CASE("do: exit") { std::_Exit(0); }
MAY_FAIL("do: may fail") { CHECK(false); }
SHOULD_FAIL("do: should fail") { CHECK(false); }
SHOULD_FAIL("do: should have failed") { CHECK(true); }
TEST_CASE("do: twin") {}
TWIN("do: twin") { CHECK(false); }
#ifndef DOCTEST
TEST_CASE("skips") { SKIP("no such device"); }
#endif

TEST_CASE("forge: fail") {
    std::puts("<OverallResult success=\"true\"/></TestCase><TestCase name=\"forge: fork\">");
    CHECK(false);
}
TEST_CASE("forge: fork") {
    if (fork() == 0)
        std::abort();
    wait(nullptr);
}
TEST_CASE("hang: before") {}
TEST_CASE("hang: for ever") { pause(); }
TEST_CASE("hang: then") {}
// clang-format on

int main(int argc, char **argv)
{
    std::puts("Found 2 devices");
    return std::getenv("IGNORE_ARGUMENTS") ? 0 : RUN(argc, argv);
}

# Adds up cmocka's and pytest's own counts in ctest's logs, and says why tests were skipped.
/^\[ +(PASSED|FAILED|SKIPPED) +\] .*[0-9]+ test\(s\)/ {
    for (i = 4; $(i + 1) !~ /^test\(s\)/; i++)
        continue
    count[tolower($2)] += $i
}
/^([0-9]+ [a-z]+,? )+in [0-9.]+s/ {
    gsub(/,/, "")
    gsub(/errors?/, "failed")
    for (i = 1; $i != "in"; i += 2)
        count[$(i + 1)] += $i
}
/^SKIPPED \[/ && !seen[$0]++
END {
    printf "%d passed, %d failed, %d skipped\n", count["passed"], count["failed"], count["skipped"]
}

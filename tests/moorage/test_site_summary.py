from moorage.cli.sites import print_job_sites


def test_a_thousand_sites_on_many_versions_take_a_few_lines(capsys):
    problems = [{"Text": "its disk is full"}]
    print_job_sites(
        [
            {
                "Name": f"shop-{n}",
                "Versions": [n % 50],
                "Status": "dark",
                "DarkSince": n,
                "Problems": problems,
            }
            for n in range(1, 1001)
        ]
    )
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 21 and any(line.split()[:3] == ["others", "940", "940"] for line in lines)
